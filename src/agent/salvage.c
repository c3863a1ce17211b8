#include "agent/salvage.h"

#include "agent/family.h"
#include "agent/left_behind.h"
#include "agent/restore.h"
#include "agent/saver.h"
#include "agent/workspace.h"
#include "base/file.h"

static struct error *rebuild_view(const struct job *job, int *serial, struct manifest *view)
{
    /* The folder derives from the attempt's own latest snapshot, else from the one it began with.
     */
    const struct record *record = &job->record;
    const struct snapshot *basis = record_snapshot_before(record, 0);
    if (basis && basis->attempt != record->attempt.number)
        basis = record->attempt.restored
                    ? record_snapshot_before(record, record->attempt.restored + 1)
                    : NULL;
    *serial = basis ? basis->serial : 0;

    TRY(restore_view(job, view));
    AUTO(manifest_release) struct manifest saved = {0};
    if (basis)
        TRY(restore_read(job, basis, &saved));
    manifest_overlay(view, &saved);
    return NULL;
}

static struct error *mark_saved(struct record *record, void *context)
{
    const struct saver *saver = context;
    TRY(attempt_check_fence(record, &saver->series.attempt));
    AUTO(freep) char *left = left_behind(&saver->series.kept, record->id);
    record->attempt.folder_saved = !left;
    if (record->attempt.outcome == OUTCOME_UNSAVED && record->state == JOB_FAILED) {
        record_end_attempt(record, OUTCOME_FINISHED, record->attempt.ended_ms, NULL, NULL);
        record->state = JOB_SUCCEEDED;
    }
    return NULL;
}

struct error *salvage(const char *id)
{
    AUTO(closep) int lock = -1;
    AUTO(freep) char *workspace = workspace_path(id, ""), *workdir = workspace_path(id, "files");
    if (!dir_exists(workdir) || error_failed(workspace_lock(id, &lock)))
        return NULL;
    AUTO(store_freep) struct store *store = store_of_this_machine();
    AUTO(job_release) struct job job = {0};
    TRY(job_open(store, id, &job));
    if (!record_has_unsaved_folder(&job.record))
        return NULL;
    family_end_strays(workspace);

    AUTO(manifest_release) struct manifest view = {0};
    int serial = 0;
    TRY(rebuild_view(&job, &serial, &view));
    AUTO(saver_release) struct saver saver = {0};
    TRY(saver_start(&saver, &job.record, &view, NULL));
    saver.series.serial = serial;

    /* When it ended is not known well enough to say that anything had settled. */
    bool finished = job.record.attempt.outcome == OUTCOME_UNSAVED;
    struct error *err = finished ? saver_save_whole(&saver) : saver_save_torn(&saver, 0);
    TRY(error_wrap(err, "cannot save what the job left in '%s'", workdir));
    return job_change(&job, mark_saved, &saver);
}
