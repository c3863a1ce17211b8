#include "cli/fetch.h"

#include "base/file.h"
#include "base/text.h"
#include "cli/meter.h"
#include "cli/term.h"
#include "store/deliver.h"
#include "store/patterns.h"

/* A running job may collect a snapshot while we read it. */
enum { MOST_TRIES = 5 };

static void keep_only(struct manifest *tree, const struct strv *only)
{
    AUTO(patterns_release) struct patterns patterns = {0};
    VEC_EACH (line, only)
        patterns_add(&patterns, "", *line);
    AUTO(manifest_release) struct manifest all = TAKE_STRUCT(*tree);
    VEC_EACH (entry, &all)
        if (patterns_choose(&patterns, entry->path, entry->type == ENTRY_DIR))
            VEC_PUSH(tree, TAKE_STRUCT(*entry));
}

static bool is_partial(const struct fetch *fetch)
{
    return fetch->only && fetch->only->len;
}

static bool has_anything(const struct manifest *tree)
{
    VEC_EACH (entry, tree)
        if (entry->type != ENTRY_GONE)
            return true;
    return false;
}

static struct error *fetch_snapshot(const struct job *job, const struct snapshot *snapshot,
                                    const struct fetch *fetch, const char *dir,
                                    struct delivered *out)
{
    AUTO(freep) char *prefix = job_objects_prefix(job->record.id);
    struct objects objects = {job->store, prefix};
    AUTO(manifest_release) struct manifest tree = {0};
    TRY(objects_read_manifest(&objects, snapshot->tree, &tree));
    if (is_partial(fetch))
        keep_only(&tree, fetch->only);
    if (!has_anything(&tree))
        return NULL;

    uint64_t files = 0, bytes = 0;
    manifest_measure(&tree, &files, &bytes);
    AUTO(meter_end) struct meter meter = meter_start("pulling", bytes);
    struct delivery delivery = {
        .objects = objects,
        .root = dir,
        .clash = CLASH_YIELD,
        .label = job->record.id,
        .notes = &term_notes,
        .progress = meter_update,
        .context = &meter,
    };
    return deliver(&delivery, &tree, out);
}

static struct snapshot choose(const struct record *record, const struct fetch *fetch)
{
    struct snapshot all[MOST_SNAPSHOTS];
    for (size_t i = fetch->serial ? record_list_snapshots(record, all) : 0; i-- > 0;)
        if (all[i].serial == fetch->serial)
            return all[i];
    if (fetch->serial)
        return (struct snapshot){0};
    const struct snapshot *chosen =
        fetch->saved ? record_snapshot_before(record, 0) : record_newest_files(record);
    return chosen ? *chosen : (struct snapshot){0};
}

static struct error *fetch_newest(struct job *job, const struct fetch *fetch, const char *dir,
                                  struct snapshot *snapshot, struct delivered *out)
{
    for (int tries = 1;; tries++) {
        *snapshot = choose(&job->record, fetch);
        AUTO(error_freep) struct error *err =
            snapshot->serial ? fetch_snapshot(job, snapshot, fetch, dir, out) : NULL;
        if (!error_is(err, ERR_CORRUPT) || tries == MOST_TRIES)
            return TAKE(err);
        TRY(job_refresh(job));
        if (hash_equal(choose(&job->record, fetch).tree, snapshot->tree))
            return TAKE(err);
    }
}

struct pulled {
    const struct snapshot *whole; /* NULL if only some of it came */
    uint64_t bytes;
};

static struct error *write_pulled(struct record *record, void *context)
{
    const struct pulled *pulled = context;
    const struct snapshot *newest = record_newest_files(record);
    if (newest && pulled->whole && hash_equal(newest->tree, pulled->whole->tree))
        record->pulled = newest->serial;
    record->hire.pulled_bytes += pulled->bytes;
    return NULL;
}

static struct error *salvage_first(struct session *session)
{
    struct target *target = session->target;
    if (!record_has_unsaved_folder(&session->job.record) || !target->ops->salvage)
        return NULL;
    AUTO(error_freep) struct error *err = target->ops->salvage(target, &session->job.record);
    if (error_is(err, ERR_UNREACHABLE))
        return TAKE(err);
    AUTO(freep) char *why = err ? error_text(err) : NULL;
    if (why)
        term_warn("%s\nfetching what was saved before", why);
    return job_refresh(&session->job);
}

static char *destination(const struct session *session, const struct fetch *fetch)
{
    if (fetch->out_dir)
        return xstrdup(fetch->out_dir);
    if (!session->out_dir)
        return xasprintf("gpurig-out/%s", session->job.record.id);
    AUTO(freep) char *here = path_absolute(".");
    const char *below = path_inside(session->out_dir, here);
    return xstrdup(!below ? session->out_dir : *below ? below : ".");
}

struct error *fetch_files(struct session *session, const struct fetch *fetch, struct fetched *out)
{
    struct job *job = &session->job;
    if (fetch->salvage)
        TRY(salvage_first(session));
    if (fetch->serial && !choose(&job->record, fetch).serial)
        return error_hint(
            error_new(ERR_NOT_FOUND, "job %s has no snapshot %d", job->record.id, fetch->serial),
            "'gpurig pull %s --list' shows those that it has", job->record.id);
    AUTO(freep) char *dir = destination(session, fetch);
    struct snapshot snapshot = {0};
    struct delivered count = {0};
    struct error *err = error_wrap(fetch_newest(job, fetch, dir, &snapshot, &count),
                                   "cannot bring the job's files home");
    if (!err && count.blocked)
        err = error_new(ERR_CONFLICT, "%llu of the job's files had no place in '%s'",
                        (unsigned long long)count.blocked, dir);
    if (err && err->kind != ERR_CORRUPT && !error_find_hint(err))
        err = error_hint(err, "they are safe in the store: 'gpurig pull %s --out DIR' tries again",
                         job->record.id);
    TRY(err);

    const struct snapshot *newest = record_newest_files(&job->record);
    bool whole = !is_partial(fetch) && (!newest || newest->serial == snapshot.serial) &&
                 job_state_is_final(job->record.state);
    /* The folder goes first, which makes room for the record on a full disk. */
    if (whole)
        TRY(session->target->ops->release(session->target, &job->record, RELEASE_FOLDER));
    struct pulled pulled = {whole ? &snapshot : NULL,
                            job->record.hire.terms ? count.bytes_fetched : 0};
    if (pulled.bytes || (whole && snapshot.files && job->record.pulled != snapshot.serial))
        TRY(error_ignore(job_change(job, write_pulled, &pulled), ERR_NO_SPACE));
    *out = (struct fetched){TAKE(dir), count.files, count.bytes};
    return NULL;
}

void fetched_release(struct fetched *fetched)
{
    free(fetched->dir);
}

char *fetched_describe(const struct fetched *fetched)
{
    if (!fetched->files)
        return xasprintf("no files");
    return xasprintf("%llu file%s in %s%s", (unsigned long long)fetched->files,
                     plural(fetched->files), fetched->dir, ends_with(fetched->dir, "/") ? "" : "/");
}
