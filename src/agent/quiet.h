/*
 * Decides when a job's files are at rest, from nothing but which paths changed when. Pure.
 *
 * A file that has not rested for ten quiet periods is always busy. It is held back, and the rest
 * of the tree is judged without it. One that may be a long write of part of a checkpoint holds
 * back the other files of its folder too.
 */
#pragma once

#include "base/strv.h"

/* A run of changes to one path, none a quiet period after the one before. */
struct stir {
    char *path;
    uint64_t size;
    int64_t since_ms, last_ms;
    int growth; /* the changes that made it longer, less those that did not */
};

/* Sorted by path. */
struct stirs {
    VEC(struct stir);
};

void stirs_release(struct stirs *stirs);

struct quiet {
    int64_t period_ms;
    int64_t calm_since_ms; /* the last change of any stir that is over */
    struct stirs stirs;
};

/*
 * Takes in one look at the tree, which began and ended at these times and found these paths to have
 * changed, to these sizes. A change counts as late as it can be, and rest as short.
 */
void quiet_observe(struct quiet *quiet, const struct stirs *changed, int64_t began_ms,
                   int64_t ended_ms);

/* Whether all may be saved now, but for what it appends to `held`. */
bool quiet_judge(const struct quiet *quiet, int64_t now_ms, struct strv *held);

/* The path that has been changing the longest, or NULL. */
const char *quiet_restless(const struct quiet *quiet);

/* `held` names files, which go with such as NAME-wal and NAME.tmp; and folders, with a slash. */
bool is_held(const struct strv *held, const char *path);

void quiet_release(struct quiet *quiet);
