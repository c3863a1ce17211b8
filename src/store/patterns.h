/* Patterns in gitignore's syntax. Zero is an empty list. */
#pragma once

#include "base/strv.h"

struct pattern {
    char *base; /* the folder below which it applies; "" for all */
    struct strv parts;
    bool negated, only_dirs;
    bool anchored; /* it matches from `base`, not a name at any depth */
    bool literal;  /* it has no wildcard */
};

struct patterns {
    VEC(struct pattern);
};

/* Adds one line. Blank lines and comments add nothing. */
void patterns_add(struct patterns *patterns, const char *base, const char *line);
void patterns_add_lines(struct patterns *patterns, const char *base, const char *text);

/* The last pattern that matches the path itself, or NULL. */
const struct pattern *patterns_match(const struct patterns *patterns, const char *path,
                                     bool is_dir);

/* Whether the path is chosen, by a pattern for itself or else for the nearest folder above it. */
bool patterns_choose(const struct patterns *patterns, const char *path, bool is_dir);

void patterns_release(struct patterns *patterns);
