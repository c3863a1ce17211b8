#include "agent/quiet.h"

#include "base/file.h"
#include "base/text.h"

enum { ALWAYS_BUSY_PERIODS = 10, LARGE_BYTES = 16 << 20 };

static bool always_busy(const struct quiet *quiet, const struct stir *stir)
{
    return stir->last_ms - stir->since_ms >= ALWAYS_BUSY_PERIODS * quiet->period_ms;
}

static char *folder_of(const char *path)
{
    return xasprintf("%.*s/", (int)(path_name(path) - path), path);
}

bool is_held(const struct strv *held, const char *path)
{
    AUTO(freep) char *folder = held->len ? folder_of(path) : NULL;
    VEC_EACH (name, held) {
        const char *rest = skip_prefix(path, *name);
        if (streq(*name, folder) ||
            (rest && (!*rest || *rest == '-' || *rest == '.') && !strchr(rest, '/')))
            return true;
    }
    return false;
}

/* A database or a table may grow for ever. Anything else that does may be a slow write. */
static bool may_be_one_long_write(const struct stir *stir)
{
    static const char *const endings[] = {"-wal", "-journal", ".db",  ".sqlite", ".sqlite3",
                                          ".txt", ".csv",     ".tsv", ".json"};
    for (size_t i = 0; i < ARRAY_LEN(endings); i++)
        if (ends_with(stir->path, endings[i]))
            return false;
    return stir->growth > 0 || stir->size >= LARGE_BYTES;
}

static char *what_it_holds(const struct stir *stir)
{
    const char *path = stir->path;
    if (may_be_one_long_write(stir))
        return folder_of(path);
    bool is_journal = ends_with(path, "-wal") || ends_with(path, "-journal");
    return xstrndup(path, is_journal ? (size_t)(strrchr(path, '-') - path) : strlen(path));
}

static void find_held(const struct quiet *quiet, struct strv *held)
{
    VEC_EACH (stir, &quiet->stirs) {
        AUTO(freep) char *name = always_busy(quiet, stir) ? what_it_holds(stir) : NULL;
        if (name && !strv_has(held, name))
            strv_add(held, name);
    }
}

static void add_changes(struct quiet *quiet, const struct stirs *changed, int64_t now_ms)
{
    struct stirs old = TAKE_STRUCT(quiet->stirs);
    size_t at = 0;
    VEC_EACH (change, changed) {
        while (at < old.len && strcmp(old.items[at].path, change->path) < 0)
            VEC_PUSH(&quiet->stirs, old.items[at++]);
        bool goes_on = at < old.len && strcmp(old.items[at].path, change->path) == 0;
        struct stir stir =
            goes_on ? old.items[at++] : (struct stir){xstrdup(change->path), .since_ms = now_ms};
        stir.growth += change->size > stir.size ? 1 : -1;
        stir.size = change->size;
        stir.last_ms = now_ms;
        VEC_PUSH(&quiet->stirs, stir);
    }
    while (at < old.len)
        VEC_PUSH(&quiet->stirs, old.items[at++]);
    free(old.items);
}

static void drop_rested(struct quiet *quiet, int64_t now_ms)
{
    struct stirs old = TAKE_STRUCT(quiet->stirs);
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

void quiet_observe(struct quiet *quiet, const struct stirs *changed, int64_t began_ms,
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

void stirs_release(struct stirs *stirs)
{
    VEC_EACH (stir, stirs)
        free(stir->path);
    free(stirs->items);
}

void quiet_release(struct quiet *quiet)
{
    stirs_release(&quiet->stirs);
}
