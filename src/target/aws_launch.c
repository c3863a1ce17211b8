/*
 * Goes down the list of choices until EC2 grants one. Each request is in the record before it is
 * sent, and leaves it only when EC2 has said that it made no machine.
 */
#include "base/dirs.h"
#include "base/file.h"
#include "base/show.h"
#include "base/text.h"
#include "job/cost.h"
#include "target/aws_request.h"
#include "target/ec2.h"

#define RETRY_MS MINUTE_MS
#define BID_FACTOR 1.2
#define HOURS_PER_MONTH 730

enum { PROFILE_TRIES = 24, PROFILE_WAIT_MS = 5000 };

/* How much of the list a refusal rules out. */
enum reach { THIS_ZONE, THIS_QUOTA, THIS_REGION, EVERYWHERE };

static const struct refusal {
    const char *code;
    enum reach reach;
    const char *meaning;
} refusals[] = {
    {"InsufficientInstanceCapacity", THIS_ZONE, "no stock"},
    {"InsufficientCapacity", THIS_ZONE, "no stock"},
    {"InsufficientVolumeCapacity", THIS_ZONE, "no stock of disks"},
    {"UnfulfillableCapacity", THIS_ZONE, "no stock"},
    {"Unsupported", THIS_ZONE, "not offered there"},
    {"SpotMaxPriceTooLow", THIS_ZONE, "its price is above the plan's"},
    {"InsufficientFreeAddressesInSubnet", THIS_ZONE, "its subnet is full"},
    {"MaxSpotInstanceCountExceeded", THIS_QUOTA, "the spot quota is too low"},
    {"VcpuLimitExceeded", THIS_QUOTA, "the on-demand quota is too low"},
    {"InstanceLimitExceeded", THIS_QUOTA, "the quota is too low"},
    {"VolumeLimitExceeded", THIS_REGION, "the quota of disks is too low"},
    {"PendingVerification", THIS_REGION, "AWS is still verifying the account there"},
    {"OptInRequired", THIS_REGION, "the region is not enabled"},
};

struct launch {
    struct aws_target *self;
    struct job *job;
    struct lookups lookups;
    struct strv ruled_out; /* see scope_name */
    struct strv reasons;
    char *hint;
    bool may_pass; /* for want of stock, or of quota that a machine going down still holds */
};

static void launch_release(struct launch *launch)
{
    lookups_release(&launch->lookups);
    strv_release(&launch->ruled_out);
    strv_release(&launch->reasons);
    free(launch->hint);
}

static char *scope_name(const struct offer *offer, enum reach reach)
{
    if (reach == THIS_ZONE)
        return xasprintf("%s %s %d", offer->zone, offer->type, offer->spot);
    return reach == THIS_QUOTA
               ? xasprintf("%s %s %d", offer->region, offer->quota_family, offer->spot)
               : xasprintf("%s", offer->region);
}

static bool is_ruled_out(const struct launch *launch, const struct offer *offer)
{
    for (enum reach reach = THIS_ZONE; reach < EVERYWHERE; reach++) {
        AUTO(freep) char *name = scope_name(offer, reach);
        if (strv_has(&launch->ruled_out, name))
            return true;
    }
    return false;
}

static void rule_out(struct launch *launch, const struct offer *offer, enum reach reach,
                     const char *why)
{
    strv_add_owned(&launch->ruled_out, scope_name(offer, reach));
    note(launch->self->target.notes, NOTE_INFO, "machine", "%s in %s: %s", offer->type,
         reach == THIS_ZONE ? offer->zone : offer->region, why);
    if (!strv_has(&launch->reasons, why))
        strv_add(&launch->reasons, why);
    launch->may_pass |= reach != THIS_REGION;
    if (reach == THIS_QUOTA)
        replace_string(&launch->hint,
                       xstrdup("'gpurig cloud check aws' prints the request for a higher quota"));
}

struct answer {
    const char *token, *machine; /* no machine: the request was refused */
    int64_t began_ms;
    bool wanted; /* the record still had the request */
};

static struct error *write_answer(struct record *record, void *context)
{
    struct answer *answer = context;
    VEC_EACH (rental, &record->hire.rentals) {
        if (!streq(rental->token, answer->token))
            continue;
        answer->wanted = true;
        if (answer->machine)
            rental_settle(rental, answer->machine, answer->began_ms);
        else if (!rental->machine)
            hire_drop_open_rental(&record->hire);
        break;
    }
    return NULL;
}

static struct error *run_instances(struct aws *aws, struct aws_call *call, bool *maybe_made)
{
    for (int tries = 1;; tries++) {
        struct error *err = aws_call(aws, call);
        *maybe_made |= call->unanswered;
        /* A new stack's role is not known to EC2 at once. */
        AUTO(freep) char *text = error_text(err);
        if (!strstr(text, "Invalid IAM Instance Profile") || tries == PROFILE_TRIES)
            return err;
        error_free(err);
        clock_sleep_ms(PROFILE_WAIT_MS);
    }
}

static const struct refusal *find_refusal(const char *code)
{
    for (size_t i = 0; i < ARRAY_LEN(refusals); i++)
        if (streq(refusals[i].code, code))
            return &refusals[i];
    return NULL;
}

static struct error *granted(struct launch *launch, const struct offer *offer, const char *token,
                             const json_t *reply)
{
    const json_t *instance = json_array_get(json_object_get(reply, "instancesSet"), 0);
    struct answer answer = {token, json_get_text(instance, "instanceId"),
                            ec2_time_ms(json_get_text(instance, "launchTime"))};
    if (!answer.machine)
        return error_new(ERR_UNREACHABLE, "EC2's answer names no machine");
    TRY(job_change(launch->job, write_answer, &answer));
    /* A watcher on another computer was refused, and has gone on to the next choice. */
    if (!answer.wanted)
        return ec2_terminate(launch->self->aws, offer->region, answer.machine);
    AUTO(freep) char *described = offer_describe(offer);
    note(launch->self->target.notes, NOTE_INFO, "machine", "%s is starting: %s", answer.machine,
         described);
    return NULL;
}

/* Sends the open rental's request. `maybe_made`: an earlier sending may have taken effect. */
static struct error *send_request(struct launch *launch, const struct rental *rental,
                                  bool maybe_made)
{
    struct offer offer;
    TRY(offer_from_json(rental->offer, &offer));
    AUTO(freep) char *token = xstrdup(rental->token);
    AUTO(aws_call_release) struct aws_call call = {AWS_EC2, offer.region, "RunInstances",
                                                   json_incref(rental->request)};
    AUTO(error_freep) struct error *err = run_instances(launch->self->aws, &call, &maybe_made);
    if (!err)
        return granted(launch, &offer, token, call.reply);

    /* EC2 looks the token up before it looks for stock, but after it has checked the caller. */
    const struct refusal *refusal = find_refusal(call.code);
    if (!refusal && (err->kind == ERR_UNREACHABLE || (maybe_made && err->kind == ERR_DENIED)))
        return error_as(TAKE(err), ERR_UNREACHABLE);
    TRY(job_change(launch->job, write_answer, &(struct answer){token}));
    if (!refusal)
        return TAKE(err);
    rule_out(launch, &offer, refusal->reach, refusal->meaning);
    return NULL;
}

static struct error *mark_region_used(struct store *store, const char *region)
{
    AUTO(freep) char *key = xasprintf(REGIONS_USED "%s", region);
    TRY(store->ops->put(store, key, "", 0));
    return store->ops->flush(store);
}

static struct hourly prices_of(const struct offer *offer, int disk_gb, double bid)
{
    struct aws_rates rates = aws_rates_in(offer->region);
    return (struct hourly){offer->usd_per_hour, offer->on_demand_usd_per_hour,
                           disk_gb * rates.disk_gb_month / HOURS_PER_MONTH, rates.address_hour,
                           bid};
}

/* A budget is counted at the bid, so under one the bid stays near the price. */
static double bid_for(const struct record *record, const json_t *choice, const struct offer *offer)
{
    double most = json_number_value(json_object_get(choice, "max_usd_per_hour"));
    if (record->spec.limits.budget_usd > 0 && !offer->estimate)
        most = SMALLER(most, BID_FACTOR * offer->usd_per_hour);
    return offer->spot ? most : 0;
}

/* What a new machine takes from the store before the job starts. */
static uint64_t bytes_to_fetch(const struct record *record)
{
    const struct snapshot *from = record_snapshot_before(record, record->resume_before);
    return (uint64_t)json_get_int(record->hire.terms, "agent_bytes") + record->hire.input_bytes +
           (from ? from->bytes : 0);
}

/* Adds the request to the record in hand, unless the budget forbids it. */
static struct error *draft_intent(struct launch *launch, const json_t *choice,
                                  const struct offer *offer)
{
    struct record *record = &launch->job->record;
    struct hire *hire = &record->hire;
    TRY(mark_region_used(launch->job->store, offer->region));
    AUTO(freep) char *token = xasprintf("%s-%llx-%d", record->id,
                                        (unsigned long long)record->created_ms, hire->requests + 1);
    int64_t now_ms = clock_wall_ms(), off_ms = switch_off_ms(record, now_ms);
    struct order order = {record,
                          choice,
                          *offer,
                          token,
                          bid_for(record, choice, offer),
                          SMALLER(now_ms + BOOTING_MS, off_ms)};
    AUTO(json_freep) json_t *request = NULL;
    int disk_gb = 0;
    TRY(request_make(launch->self, &launch->lookups, &order, &request, &disk_gb));

    struct rental rental = {.attempt = record->attempt.number,
                            .usd = prices_of(offer, disk_gb, order.bid_usd_per_hour),
                            .requested_ms = clock_wall_ms()};
    if (!budget_allows(record, rental_most_usd_per_hour(&rental), now_ms)) {
        rule_out(launch, offer, THIS_ZONE, "too dear for what is left of the budget");
        return NULL;
    }
    rental.token = TAKE(token);
    rental.offer = offer_to_json(offer);
    rental.request = TAKE(request);
    rental.abroad = !streq(offer->region, launch->self->account.region);
    rental.bytes_moved = rental.abroad ? bytes_to_fetch(record) : 0;
    VEC_PUSH(&hire->rentals, rental);
    hire->requests++;
    replace_string(&record->waiting_for, NULL);
    return NULL;
}

/* What is missing in one region may be there in the next. */
static struct error *pass_over_region(struct launch *launch, const struct offer *offer,
                                      struct error *err)
{
    /* A region that is not enabled does not know keys that the bucket has just accepted. */
    AUTO(freep) char *why = error_text(err);
    bool disabled =
        strstr(why, "OptInRequired") ||
        (strstr(why, "AuthFailure") && !streq(offer->region, launch->self->account.region));
    if (!disabled && !error_is(err, ERR_NOT_FOUND))
        return err;
    rule_out(launch, offer, THIS_REGION, disabled ? "the region is not enabled" : why);
    if (!disabled && error_find_hint(err))
        replace_string(&launch->hint, xstrdup(error_find_hint(err)));
    error_free(err);
    return NULL;
}

/* An estimate names no zone, so it stands for all. Leaves the zone empty if none is left. */
static struct error *choose_zone(struct launch *launch, const char *avoided, struct offer *offer)
{
    AUTO(strv_release) struct strv zones = {0};
    if (is_ruled_out(launch, offer)) {
        offer->zone[0] = '\0';
        return NULL;
    }
    TRY(pass_over_region(launch, offer,
                         request_zones(launch->self, &launch->lookups, &launch->job->record,
                                       offer->region, &zones)));
    struct offer asked = *offer;
    VEC_EACH (zone, &zones) {
        snprintf(offer->zone, sizeof offer->zone, "%s", *zone);
        if ((!*asked.zone || streq(asked.zone, *zone)) && !streq(*zone, avoided) &&
            !is_ruled_out(launch, offer))
            return NULL;
    }
    offer->zone[0] = '\0';
    return NULL;
}

/* Drafts the request for the best choice that is left, if there is one. */
static struct error *draft_next(struct launch *launch)
{
    /* A zone that has just taken a machine back is likely to again, so it comes last. */
    const struct hire *hire = &launch->job->record.hire;
    const struct rental *last =
        hire->rentals.len ? &hire->rentals.items[hire->rentals.len - 1] : NULL;
    AUTO(freep) char *avoided =
        last && last->preempted ? xstrdup(json_get_text(last->offer, "zone")) : NULL;
    const json_t *choices = json_object_get(hire->terms, "choices");
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < json_array_size(choices) && !hire_open_rental(hire); i++) {
            const json_t *choice = json_array_get(choices, i);
            struct offer offer;
            TRY(offer_from_json(json_object_get(choice, "offer"), &offer));
            TRY(choose_zone(launch, pass ? NULL : avoided, &offer));
            if (*offer.zone)
                TRY(pass_over_region(launch, &offer, draft_intent(launch, choice, &offer)));
        }
    }
    return NULL;
}

/* A job that has begun waits until its deadline. A new one tells the person at once. */
static struct error *nothing_to_be_had(struct launch *launch)
{
    struct record *record = &launch->job->record;
    AUTO(freep) char *reasons = strv_join(&launch->reasons, "; ");
    if (!record->hire.rentals.len || !launch->may_pass)
        return error_hint(
            error_new(ERR_FAILED, "no machine of the plan is to be had: %s", reasons), "%s",
            launch->hint
                ? launch->hint
                : "try again later with 'gpurig resume', or allow more GPUs, regions or on-demand machines");
    record->hire.retry_ms = clock_wall_ms() + RETRY_MS;
    replace_string(&record->waiting_for, xasprintf("for a machine: %s", reasons));
    note(launch->self->target.notes, NOTE_INFO, "waiting",
         "no machine is to be had; asking again in %s", show_duration(RETRY_MS).text);
    return error_ignore(job_commit(launch->job), ERR_CONFLICT);
}

static bool needs_machine(const struct record *record)
{
    return record->state == JOB_STARTING &&
           !hire_rental_of(&record->hire, record->attempt.number) &&
           !job_must_end(record, clock_wall_ms()) && clock_wall_ms() >= record->hire.retry_ms;
}

/* Watchers on one computer take turns, so that none sends a request that another has given up. */
static struct error *take_turn(const char *id, int *lock)
{
    AUTO(freep) char *path = dirs_cache("launching/%s", id), *dir = path_parent(path);
    TRY(dir_make(dir, 0700));
    return file_lock(path, true, lock);
}

struct error *aws_launch(struct target *target, struct job *job)
{
    AUTO(launch_release) struct launch launch = {aws_target_of(target), job};
    AUTO(closep) int turn = -1;
    TRY(take_turn(job->record.id, &turn));
    TRY(job_refresh(job));
    for (bool ours = false;;) {
        const struct rental *open = hire_open_rental(&job->record.hire);
        if (open && !open->machine) {
            TRY(send_request(&launch, open, !ours));
            continue;
        }
        if (!needs_machine(&job->record))
            return NULL;
        TRY(draft_next(&launch));
        if (!hire_open_rental(&job->record.hire))
            return nothing_to_be_had(&launch);
        struct error *err = job_commit(job);
        ours = !err;
        if (error_is(err, ERR_CONFLICT))
            err = error_first(error_ignore(err, ERR_CONFLICT), job_refresh(job));
        TRY(err);
    }
}
