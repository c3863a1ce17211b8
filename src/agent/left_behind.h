/* Files of a job that no snapshot takes, though the person would surely miss them. */
#pragma once

#include "agent/kept.h"

/* A warning that names them, going by the last scan; or NULL. The caller frees it. */
char *left_behind(const struct kept *kept, const char *id);
