#include "agent/quiet.h"

#include <string.h>

#include "base/file.h"

enum { ALWAYS_BUSY_PERIODS = 10 };

static bool always_busy(const struct quiet *quiet, const struct stir *stir)
{
    return stir->last_ms - stir->since_ms >= ALWAYS_BUSY_PERIODS * quiet->period_ms;
}

bool is_held(const struct strv *held, const char *path)
{
    if (!held->len)
        return false;
    AUTO(freep) char *dir = path_parent(path);
    return strv_has(held, dir);
}

static void find_held(const struct quiet *quiet, struct strv *held)
{
    VEC_EACH (stir, &quiet->stirs)
        if (always_busy(quiet, stir) && !is_held(held, stir->path))
            strv_add_owned(held, path_parent(stir->path));
}

static void add_changes(struct quiet *quiet, const struct strv *changed, int64_t now_ms)
{
    __auto_type old = TAKE_STRUCT(quiet->stirs);
    size_t at = 0;
    VEC_EACH (path, changed) {
        while (at < old.len && strcmp(old.items[at].path, *path) < 0)
            VEC_PUSH(&quiet->stirs, old.items[at++]);
        bool goes_on = at < old.len && strcmp(old.items[at].path, *path) == 0;
        struct stir stir = goes_on ? old.items[at++] : (struct stir){xstrdup(*path), now_ms};
        stir.last_ms = now_ms;
        VEC_PUSH(&quiet->stirs, stir);
    }
    while (at < old.len)
        VEC_PUSH(&quiet->stirs, old.items[at++]);
    free(old.items);
}

static void drop_rested(struct quiet *quiet, int64_t now_ms)
{
    __auto_type old = TAKE_STRUCT(quiet->stirs);
    VEC_EACH (stir, &old)
        if (now_ms - stir->last_ms < quiet->period_ms)
            VEC_PUSH(&quiet->stirs, TAKE_STRUCT(*stir));

    AUTO(strv_release) struct strv held = {0};
    find_held(quiet, &held);
    VEC_EACH (stir, &old) {
        if (stir->path && !is_held(&held, stir->path))
            quiet->calm_since_ms = LARGER(quiet->calm_since_ms, stir->last_ms);
        free(stir->path);
    }
    free(old.items);
}

void quiet_observe(struct quiet *quiet, const struct strv *changed, int64_t began_ms,
                   int64_t ended_ms)
{
    add_changes(quiet, changed, ended_ms);
    drop_rested(quiet, began_ms);
}

bool quiet_judge(const struct quiet *quiet, int64_t now_ms, struct strv *held)
{
    find_held(quiet, held);
    int64_t rested_ms = quiet->calm_since_ms + quiet->period_ms;
    VEC_EACH (stir, &quiet->stirs) {
        /*
         * A busy file that stopped together with the others may be part of one checkpoint with
         * them. Only by going on after they came to rest does it show that it is not.
         */
        if (!is_held(held, stir->path) || (always_busy(quiet, stir) && stir->last_ms < rested_ms))
            return false;
    }
    return now_ms >= rested_ms;
}

const char *quiet_restless(const struct quiet *quiet)
{
    const struct stir *longest = NULL;
    VEC_EACH (stir, &quiet->stirs)
        if (!longest || stir->last_ms - stir->since_ms > longest->last_ms - longest->since_ms)
            longest = stir;
    return longest ? longest->path : NULL;
}

void quiet_release(struct quiet *quiet)
{
    VEC_EACH (stir, &quiet->stirs)
        free(stir->path);
    free(quiet->stirs.items);
}
