/* What to tell a person about a cause (data/log-causes.tsv), as exactly as the details allow. */
#pragma once

#include "base/strv.h"

/* One sentence with no full stop. The caller frees it. */
NONNULL_RESULT char *advice_summary(const char *id, const struct strv *details);

/* Appends shell commands to paste; advice is a line that starts with "# ". */
void advice_fix(const char *id, const struct strv *details, struct strv *out);
