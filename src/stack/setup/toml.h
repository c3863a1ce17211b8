/* Enough TOML to look up a few settings. uv reads the same files in full, and reports errors. */
#pragma once

#include "base/strv.h"

/*
 * Finds the values of a dotted key such as "project.dependencies", in every table of that name,
 * and appends the strings in them (and "false", where that is the value) to `out`, which may be
 * NULL. False if the key is not there. The key of a table itself is found too, with no strings.
 */
bool toml_find(const char *text, const char *key, struct strv *out);
