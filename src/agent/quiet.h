/*
 * Decides when a job's files are at rest, from nothing but which paths changed when. Pure.
 *
 * A file that has not rested for ten quiet periods is always busy. It holds back the files of its
 * own folder, and the rest of the tree is judged without them.
 */
#pragma once

#include "base/strv.h"

/* A run of changes to one path, none a quiet period after the one before. */
struct stir {
    char *path;
    int64_t since_ms, last_ms;
};

struct quiet {
    int64_t period_ms;
    int64_t calm_since_ms; /* the last change of any stir that is over */
    struct {
        VEC(struct stir);
    } stirs; /* sorted by path */
};

/*
 * Takes in one look at the tree, which began and ended at these times and found these paths,
 * sorted, to have changed. A change counts as late as it can be, and rest as short.
 */
void quiet_observe(struct quiet *quiet, const struct strv *changed, int64_t began_ms,
                   int64_t ended_ms);

/* Whether all may be saved now, but for the files of the folders that it appends to `held`. */
bool quiet_judge(const struct quiet *quiet, int64_t now_ms, struct strv *held);

/* The path that has been changing the longest, or NULL. */
const char *quiet_restless(const struct quiet *quiet);

/* Whether `path` is directly in one of these folders. */
bool is_held(const struct strv *held, const char *path);

void quiet_release(struct quiet *quiet);
