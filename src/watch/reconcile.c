#include "watch/reconcile.h"

#include <signal.h>

#include "base/clock.h"

#define AT_ONCE_MS MINUTE_MS

enum { MOST_LAUNCHES = 5, MOST_FRUITLESS = 10 };

static bool past_deadline(const struct record *record, int64_t now_ms)
{
    int64_t deadline_ms = record_deadline_ms(record);
    return deadline_ms && now_ms >= deadline_ms;
}

static bool must_end(const struct record *record, int64_t now_ms)
{
    return record->wish != WISH_NONE || past_deadline(record, now_ms);
}

static void end_as_told(struct record *record)
{
    record->state = record->wish == WISH_CANCEL ? JOB_CANCELLED : JOB_STOPPED;
    record->at_limit = record->wish == WISH_NONE;
}

bool failed_at_once(const struct attempt *attempt)
{
    /* These signals come from outside, and say nothing about a checkpoint. */
    int signal_number = attempt->exit_code - 128;
    bool killed = signal_number == SIGKILL || signal_number == SIGTERM || signal_number == SIGINT ||
                  signal_number == SIGHUP;
    return attempt->outcome == OUTCOME_FAILED && attempt->restored && !killed &&
           attempt->ended_ms - attempt->running_ms < AT_ONCE_MS;
}

static bool fall_back(struct record *record)
{
    const struct attempt *attempt = &record->attempt;
    bool suspect = attempt->outcome == OUTCOME_BAD_SNAPSHOT || failed_at_once(attempt);
    if (!suspect || !record_snapshot_before(record, attempt->restored))
        return false;
    record->resume_before = attempt->restored;
    return true;
}

/* Attempts that save nothing must not follow each other for ever. */
static bool worth_another_try(struct record *record)
{
    record->fruitless = record->attempt.progressed ? 0 : record->fruitless + 1;
    if (record->fruitless < MOST_FRUITLESS)
        return true;
    replace_string(&record->reason,
                   xasprintf("%d attempts in a row ended with nothing saved; in the last, %s",
                             record->fruitless,
                             record->reason ? record->reason : "nothing was noted"));
    return false;
}

static bool recovery_applies(struct record *record)
{
    VEC_EACH (code, &record->spec.recover_on_exit_codes)
        if (*code == record->attempt.exit_code)
            return worth_another_try(record);
    if (record->restarts >= record->spec.max_restarts_on_errors)
        return false;
    record->restarts++;
    return true;
}

static bool goes_on(struct record *record)
{
    switch (record->attempt.outcome) {
    case OUTCOME_INTERRUPTED:
    case OUTCOME_LOST:
        return worth_another_try(record);
    case OUTCOME_FAILED:
    case OUTCOME_SETUP_FAILED:
        return fall_back(record) || recovery_applies(record);
    default:
        return fall_back(record);
    }
}

static void settle(struct record *record, int64_t now_ms)
{
    enum outcome outcome = record->attempt.outcome;
    bool cut_short = outcome == OUTCOME_INTERRUPTED || outcome == OUTCOME_LOST;
    if (outcome == OUTCOME_FINISHED)
        record->state = JOB_SUCCEEDED;
    else if (cut_short && must_end(record, now_ms))
        end_as_told(record);
    else
        record->state = goes_on(record) ? JOB_RECOVERING : JOB_FAILED;
}

static struct decision between_attempts(struct record *record, int64_t now_ms)
{
    if (must_end(record, now_ms)) {
        end_as_told(record);
        return (struct decision){.changed = true};
    }
    record->state = JOB_STARTING;
    record->previous_ended_ms = record->attempt.ended_ms;
    record->attempt = (struct attempt){
        .number = record->attempt.number + 1, .launches = 1, .exit_code = NO_EXIT_CODE};
    return (struct decision){.changed = true, .action = ACTION_LAUNCH};
}

static struct decision agent_gone(struct record *record, int64_t now_ms)
{
    struct attempt *attempt = &record->attempt;
    if (attempt->agent_pid || must_end(record, now_ms)) {
        record_end_attempt(record, OUTCOME_LOST, now_ms,
                           "the agent was killed or the machine went down", NULL);
    } else if (attempt->launches < MOST_LAUNCHES) {
        /* Whoever wrote the intent may have died before acting on it. */
        attempt->launches++;
        return (struct decision){.changed = true, .action = ACTION_LAUNCH};
    } else {
        record_end_attempt(record, OUTCOME_UNRUNNABLE, now_ms, "the agent does not start",
                           "it says why in work/JOB/agent.log, in gpurig's folder on that machine");
    }
    settle(record, now_ms);
    return (struct decision){.changed = true};
}

struct decision reconcile(struct record *record, enum seen seen, int64_t now_ms)
{
    const struct decision nothing = {0};
    if (job_state_is_final(record->state))
        return nothing;
    if (record->state == JOB_PENDING || record->state == JOB_RECOVERING)
        return seen == SEEN_GONE ? between_attempts(record, now_ms) : nothing;

    if (record->attempt.outcome != OUTCOME_NONE) {
        settle(record, now_ms);
        return (struct decision){.changed = true};
    }
    if (seen == SEEN_GONE)
        return agent_gone(record, now_ms);
    if (seen == SEEN_RUNNING && must_end(record, now_ms))
        return (struct decision){.action = ACTION_END};
    return nothing;
}

void record_resume(struct record *record)
{
    record->state = JOB_RECOVERING;
    record->wish = WISH_NONE;
    record->at_limit = false;
    record->restarts = record->fruitless = record->resume_before = 0;
    replace_string(&record->reason, NULL);
    replace_string(&record->hint, NULL);
}
