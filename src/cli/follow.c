#include "cli/follow.h"

#include <signal.h>

#include "base/clock.h"
#include "base/show.h"
#include "cli/fetch.h"
#include "cli/interrupt.h"
#include "cli/term.h"
#include "watch/watch.h"

enum { WAIT_MS = 500, FIRST_RETRY_MS = 250, LONGEST_RETRY_MS = 5000 };

static struct error *interrupted(void)
{
    return error_new(ERR_INTERRUPTED, "interrupted");
}

/* Waits for as long as it takes: the job does not need us meanwhile. */
static struct error *reconnect(struct session *session, struct tail *tail)
{
    struct target *target = session->target;
    bool told = false;
    for (int64_t nap_ms = FIRST_RETRY_MS; !interrupt_pending();
         nap_ms = SMALLER(2 * nap_ms, LONGEST_RETRY_MS)) {
        struct error *err = target->ops->reach(target);
        if (!err && told)
            term_say("back", "connected to %s again", target->name);
        if (!error_is(err, ERR_UNREACHABLE))
            return error_wrap(err, "job %s goes on, but cannot be followed",
                              session->job.record.id);
        error_free(err);
        if (!told && tail)
            tail_break_line(tail);
        if (!told)
            term_warn(
                "lost the connection to %s; the job does not depend on it, and gpurig keeps trying",
                target->name);
        told = true;
        clock_sleep_ms(nap_ms);
    }
    return interrupted();
}

/* `tail` may be NULL. */
static struct error *follow_once(struct session *session, struct tail *tail, bool *ended)
{
    TRY(watch_step(session->target, &session->job));
    bool more = false;
    if (tail)
        TRY(tail_show(tail, &session->job, &more));
    if (tail && tail->reader_gone)
        return interrupted();
    *ended = !more && job_state_is_final(session->job.record.state);
    return more || *ended ? NULL : job_wait(&session->job, WAIT_MS);
}

struct error *follow(struct session *session, struct tail *tail)
{
    for (bool ended = false; !ended;) {
        struct error *err =
            interrupt_pending() ? interrupted() : follow_once(session, tail, &ended);
        if (error_is(err, ERR_UNREACHABLE))
            err = error_first(error_ignore(err, ERR_UNREACHABLE), reconnect(session, tail));
        if (err && tail)
            tail_break_line(tail);
        TRY(err);
    }
    if (tail)
        tail_break_line(tail);
    return session_remember(session);
}

static struct error *write_wish(struct record *record, void *context)
{
    enum wish wish = *(const enum wish *)context;
    if (!job_state_is_final(record->state))
        record->wish = LARGER(record->wish, wish);
    else if (record->state == JOB_STOPPED && wish == WISH_CANCEL)
        record->state = JOB_CANCELLED;
    return NULL;
}

struct error *follow_wish(struct session *session, enum wish wish, struct tail *tail)
{
    struct target *target = session->target;
    TRY(target->ops->reach(target));
    TRY(job_change(&session->job, write_wish, &wish));
    TRY(follow(session, tail));
    return target->ops->release(target, &session->job.record, RELEASE_SECRETS);
}

static void say_how_to_return(const struct record *record)
{
    term_say("job",
             "%s goes on: 'gpurig logs -f %s' follows it, 'gpurig pull %s' fetches its files",
             record->id, record->id, record->id);
}

/* Returns ERR_INTERRUPTED if the job is to be left running. */
static struct error *follow_or_ask(struct session *session, struct tail *tail)
{
    interrupt_catch();
    AUTO(error_freep) struct error *err = follow(session, tail);
    if (!error_is(err, ERR_INTERRUPTED) || !interrupt_take() || !term_can_ask())
        return TAKE(err);

    char answer =
        term_ask("\n  Cancel the job, stop it to resume later, or leave it running? [c/s/L] ");
    interrupt_take();
    if (answer != 'c' && answer != 's')
        return TAKE(err);
    return follow_wish(session, answer == 'c' ? WISH_CANCEL : WISH_STOP, tail);
}

static int exit_status(const struct record *record)
{
    if (record->state == JOB_SUCCEEDED)
        return 0;
    if (record->state != JOB_FAILED)
        return record->at_limit ? EXIT_AT_LIMIT : EXIT_PROBLEM;
    return record->attempt.exit_code > 0 ? record->attempt.exit_code : EXIT_COULD_NOT_RUN;
}

static void say_ending(const struct record *record, const struct fetched *fetched)
{
    AUTO(freep) char *files = fetched_describe(fetched);
    const char *how = record->state == JOB_SUCCEEDED ? "done" : job_state_name(record->state);
    int64_t took_ms = LARGER(record->attempt.ended_ms, record->created_ms) - record->created_ms;
    AUTO(freep)
    char *attempts = record->attempt.number > 1
                         ? xasprintf(" · %d attempts", record->attempt.number)
                         : xasprintf("%s", "");
    term_say(how, "%s %s%s · %s", record->state == JOB_SUCCEEDED ? "in" : "after",
             show_duration(took_ms).text, attempts, files);

    if (record->at_limit && record->state == JOB_STOPPED)
        term_say("next",
                 "it reached its deadline; 'gpurig resume %s --deadline +1h' gives it more time",
                 record->id);
    else if (record->state == JOB_STOPPED)
        term_say("next", "'gpurig resume %s' goes on from its saved files", record->id);
    if (record->state != JOB_FAILED || !record->reason)
        return;
    AUTO(error_freep) struct error *err = error_new(ERR_FAILED, "%s", record->reason);
    if (record->hint)
        err = error_hint(err, "%s", record->hint);
    term_error(err);
}

static struct error *fetch_patiently(struct session *session, struct fetched *out)
{
    /* After a failed save, another try would only fail in the same words. */
    struct fetch fetch = {.salvage = session->job.record.attempt.outcome == OUTCOME_LOST};
    for (;;) {
        struct error *err = fetch_files(session, &fetch, out);
        if (!error_is(err, ERR_UNREACHABLE))
            return err;
        error_free(err);
        TRY(reconnect(session, NULL));
    }
}

struct error *follow_to_the_end(struct session *session, int first_attempt, struct call *call)
{
    const struct record *record = &session->job.record;
    bool json = call_flag(call, "json");
    if (call_flag(call, "detach") && !job_state_is_final(record->state)) {
        say_how_to_return(record);
        session_print_json(session, call);
        if (!json)
            puts(record->id);
        call->status = 0;
        return NULL;
    }

    struct tail tail = {.out = json ? stderr : stdout, .attempt = first_attempt};
    struct error *err = follow_or_ask(session, &tail);
    if (error_is(err, ERR_INTERRUPTED)) {
        say_how_to_return(record);
        call->status = 128 + (tail.reader_gone ? SIGPIPE : SIGINT);
        return error_ignore(err, ERR_INTERRUPTED);
    }
    TRY(err);
    interrupt_release();

    AUTO(fetched_release) struct fetched fetched = {0};
    TRY(fetch_patiently(session, &fetched));
    say_ending(record, &fetched);
    session_print_json(session, call);
    call->status = exit_status(record);
    return NULL;
}
