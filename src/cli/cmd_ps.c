#include <time.h>

#include "base/clock.h"
#include "base/show.h"
#include "base/text.h"
#include "cli/session.h"
#include "cli/table.h"
#include "cli/verb.h"
#include "watch/watch.h"

enum { ENDED_SHOWN = 15 };

/* Between the index and the store there is a moment in which a new job is only in the first. */
#define SUBMITTING_MS MINUTE_MS

struct known_job {
    char *id, *target;
    int64_t created_ms;
};

struct known_jobs {
    VEC(struct known_job);
};

static void known_jobs_release(struct known_jobs *jobs)
{
    VEC_EACH (job, jobs) {
        free(job->id);
        free(job->target);
    }
    free(jobs->items);
}

static void add_known(void *context, const struct index_row *row)
{
    struct known_jobs *jobs = context;
    VEC_PUSH(jobs, (struct known_job){xstrdup(row->id), xstrdup(row->target), row->created_ms});
}

static void warn_of(struct error *err)
{
    AUTO(freep) char *text = err ? error_text(err) : NULL;
    if (text)
        term_warn("%s", text);
    error_free(err);
}

static struct error *update_job(struct index *index, struct target *target, const char *id)
{
    AUTO(job_release) struct job job = {0};
    TRY(job_open(target->store, id, &job));
    bool stalled = false;
    TRY(error_ignore(watch_look(target, &job, &stalled), ERR_NO_SPACE));
    if (stalled)
        replace_string(&job.record.waiting_for,
                       xasprintf("it has no agent until 'gpurig resume %s'", id));
    return index_put_job(index, &job.record, target->name, NULL);
}

/* With `discover`, also the jobs that the index does not know. */
static struct error *update_target(struct index *index, const char *name,
                                   const struct known_jobs *jobs, bool discover)
{
    AUTO(target_freep) struct target *target = NULL;
    TRY(session_reach(name, &target));
    AUTO(strv_release) struct strv ids = {0};
    if (discover)
        TRY(job_list(target->store, &ids));
    strv_sort(&ids);
    VEC_EACH (job, jobs) {
        if (!streq(job->target, target->name) || strv_has_sorted(&ids, job->id))
            continue;
        struct error *err = update_job(index, target, job->id);
        if (error_is(err, ERR_UNREACHABLE))
            return err;
        if (error_is(err, ERR_NOT_FOUND) && clock_wall_ms() - job->created_ms > SUBMITTING_MS)
            TRY(error_first(error_ignore(TAKE(err), ERR_NOT_FOUND), index_remove(index, job->id)));
        warn_of(error_ignore(err, ERR_NOT_FOUND));
    }
    VEC_EACH (id, &ids) {
        struct error *err = update_job(index, target, *id);
        if (error_is(err, ERR_UNREACHABLE))
            return err;
        warn_of(error_ignore(err, ERR_NOT_FOUND));
    }
    return NULL;
}

static struct error *update(struct index *index, const char *only, bool refresh)
{
    AUTO(known_jobs_release) struct known_jobs jobs = {0};
    TRY(refresh ? index_recent(index, -1, add_known, &jobs)
                : index_under_way(index, add_known, &jobs));
    AUTO(strv_release) struct strv targets = {0};
    if (refresh)
        strv_add(&targets, only ? only : "local");
    VEC_EACH (job, &jobs)
        if ((!only || streq(job->target, only)) && !strv_has(&targets, job->target))
            strv_add(&targets, job->target);

    VEC_EACH (name, &targets) {
        struct error *err = update_target(index, *name, &jobs, refresh);
        if (refresh && only)
            return err;
        warn_of(error_wrap(err, "jobs on %s are shown as they were last seen", *name));
    }
    return NULL;
}

struct listing_state {
    const char *only;
    bool json, under_way; /* which rows this pass shows */
    bool every_state;
    size_t count;
    struct table table;
};

static int64_t time_of(const json_t *summary, const char *key)
{
    struct tm parts = {0};
    const char *text = json_get_text(summary, key);
    return text && strptime(text, "%Y-%m-%dT%H:%M:%SZ", &parts) ? timegm(&parts) * SECOND_MS : 0;
}

static void add_age(struct table *table, int64_t then_ms)
{
    int64_t age_ms = clock_wall_ms() - then_ms;
    if (then_ms)
        table_add(table, PLAIN, "%s ago", age_ms < SECOND_MS ? "0s" : show_duration(age_ms).text);
    else
        table_add(table, DIM, "-");
}

static void add_row(struct table *table, const struct index_row *row)
{
    AUTO(json_freep) json_t *summary = NULL;
    error_free(json_parse(row->summary, strlen(row->summary), &summary));
    const char *state = json_get_text(summary, "state"), *remark = json_get_text(summary, "note");
    enum colour colour = row->under_way              ? CYAN
                         : streq(state, "succeeded") ? GREEN
                         : streq(state, "failed")    ? RED
                                                     : YELLOW;
    table_add(table, PLAIN, "%s", row->id);
    table_add(table, PLAIN, "%s", row->target);
    table_add(table, colour, "%s", state ? state : "?");
    table_add(table, PLAIN, "%lld", (long long)json_get_int(summary, "attempt"));
    add_age(table, row->created_ms);
    add_age(table, time_of(summary, "saved"));
    table_add(table, PLAIN, "%.*s", remark ? (int)strcspn(remark, "\n") : 0, remark ? remark : "");
}

static void show_job(void *context, const struct index_row *row)
{
    struct listing_state *state = context;
    if ((state->only && !streq(row->target, state->only)) ||
        (!state->every_state && row->under_way != state->under_way))
        return;
    if (state->json) {
        fputs(state->count ? ",\n  " : "[\n  ", stdout);
        fputs(row->summary, stdout);
    } else {
        add_row(&state->table, row);
    }
    state->count++;
}

static struct error *print_table(struct index *index, struct listing_state *state, bool all)
{
    table_start(&state->table,
                WORDS("JOB", "TARGET", "STATE", "ATTEMPT", "STARTED", "SAVED", "NOTE"));
    state->under_way = true;
    TRY(index_under_way(index, show_job, state));
    state->under_way = false;
    size_t limit = ENDED_SHOWN + state->count;
    TRY(index_recent(index, all || state->only ? -1 : (int)limit, show_job, state));
    if (!state->count)
        term_say("jobs", "none; 'gpurig run -- python train.py' starts one");
    else
        table_print(&state->table);
    if (!all && !state->only && state->count >= limit)
        term_say("more", "'gpurig ps --all' lists older jobs too");
    return NULL;
}

static struct error *cmd_ps(struct call *call)
{
    AUTO(target_freep) struct target *only = NULL;
    if (call_flag(call, "on"))
        TRY(target_new(call_value(call, "on"), &only));
    AUTO(index_freep) struct index *index = NULL;
    TRY(index_open(&index));
    struct listing_state state = {.only = only ? only->name : NULL,
                                  .json = call_flag(call, "json")};
    TRY(update(index, state.only, call_flag(call, "refresh")));

    if (state.json) {
        state.every_state = true;
        TRY(index_recent(index, -1, show_job, &state));
        puts(state.count ? "\n]" : "[]");
        return NULL;
    }
    struct error *err = print_table(index, &state, call_flag(call, "all"));
    table_release(&state.table);
    return err;
}

const struct verb verb_ps = {
    .name = "ps",
    .usage = "[OPTION...]",
    .summary = "List jobs: those under way, then the latest that have ended",
    .examples = "gpurig ps\ngpurig ps --refresh --on myserver",
    .options =
        (const struct option_row[]){
            {"all", 'a', NULL, "list every job, as --json always does"},
            {"on", 0, "TARGET", "only the jobs of this target"},
            {"refresh", 0, NULL, "read the list anew from the stores"},
            OPTION_JSON,
            {0},
        },
    .run = cmd_ps,
};
