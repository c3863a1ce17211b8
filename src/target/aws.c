/* Machines rented from EC2, with a bucket as their store. */
#include "target/aws.h"

#include "base/base64.h"
#include "base/clock.h"
#include "base/text.h"
#include "target/ec2.h"

#define ASK_AGAIN_MS (3 * SECOND_MS)

/* EC2 may not show a machine that it has only just made. */
#define SHOWS_WITHIN_MS (5 * MINUTE_MS)

enum { CONSOLE_LINES = 15, SECRETS_LIMIT = 8192 };

struct aws *aws_session(struct target *target)
{
    struct aws_target *self = aws_target_of(target);
    if (!self->aws)
        self->aws = aws_open(target->profile);
    return self->aws;
}

static struct target *aws_make(void)
{
    struct aws_target *self = xcalloc(1, sizeof *self);
    return &self->target;
}

static void aws_free(struct target *target)
{
    struct aws_target *self = aws_target_of(target);
    aws_freep(&self->aws);
    aws_account_release(&self->account);
    free(self->seen_running);
    free(self);
}

static struct error *aws_reach(struct target *target)
{
    struct aws_account *account = &aws_target_of(target)->account;
    if (target->store)
        return NULL;
    TRY(aws_account_find(aws_session(target), target->profile, account));
    target->store = store_in_s3(target->profile, false, account->bucket, account->region, "");
    return NULL;
}

static bool aws_may_have_jobs(struct target *target)
{
    return aws_has_login(aws_session(target));
}

static struct error *aws_set_up(struct target *target, bool only_tell)
{
    struct offer_query place = {0};
    AUTO(freep) char *where = xasprintf("aws/%s", target->place ? target->place : "");
    offer_query_place(&place, target->place ? where : "aws");
    struct aws_setup setup = {.region = *place.region ? place.region : NULL};
    if (only_tell) {
        aws_account_plan(aws_session(target), &setup, target->notes);
        return NULL;
    }
    AUTO(aws_account_release) struct aws_account made = {0};
    return aws_account_create(aws_session(target), target->profile, &setup, target->notes, &made);
}

static struct error *upload_agent(struct aws_target *self, const char *arch, const char *sha256)
{
    struct s3_bucket bucket = s3_bucket(self->aws, self->account.bucket, self->account.region);
    AUTO(freep) char *key = xasprintf("agents/%s", sha256), *ours = NULL;
    AUTO(error_freep) struct error *err = s3_head(&bucket, key, &(struct s3_object){0});
    if (!error_is(err, ERR_NOT_FOUND))
        return TAKE(err);
    AUTO(buf_release) struct buf bytes = {0};
    TRY(aws_agent_read(arch, &bytes, &ours));
    if (!streq(ours, sha256))
        return error_new(ERR_FAILED, "the agent that the job began with is gone from the bucket");
    return s3_put(&bucket, key, bytes.data, bytes.len, NULL, NULL);
}

static struct error *put_secrets(struct aws_target *self, const char *id,
                                 const struct strv *secrets)
{
    AUTO(json_freep) json_t *list = json_pack("{so}", "secrets", json_from_strv(secrets));
    AUTO(freep) char *name = xasprintf(SECRETS_PARAMETER, self->account.bucket, id);
    AUTO(buf_wipe) struct buf value = {0};
    buf_add_json(&value, list);
    if (value.len > SECRETS_LIMIT)
        return error_hint(error_new(ERR_USAGE,
                                    "the job's secrets are longer than the %d bytes that AWS holds",
                                    SECRETS_LIMIT),
                          "give a key with which the job can fetch the rest");
    json_t *params = json_pack("{sssssssssb}", "Name", name, "Value", buf_str(&value), "Type",
                               "SecureString", "Tier", "Intelligent-Tiering", "Overwrite", true);
    return aws_ask(self->aws, AWS_SSM, self->account.region, "PutParameter", params, NULL);
}

static struct error *aws_provide(struct target *target, const struct record *record,
                                 const struct strv *secrets)
{
    struct aws_target *self = aws_target_of(target);
    const char *arch = NULL;
    json_t *sha256 = NULL, *agents = json_object_get(record->hire.terms, "agents");
    json_object_foreach (agents, arch, sha256)
        TRY(upload_agent(self, arch, json_is_string(sha256) ? json_string_value(sha256) : ""));
    return secrets && secrets->len ? put_secrets(self, record->id, secrets) : NULL;
}

/* The last lines of the console that say something, or NULL. */
static char *read_console(struct aws *aws, const char *region, const char *machine)
{
    AUTO(json_freep) json_t *reply = NULL;
    error_free(aws_ask(aws, AWS_EC2, region, "GetConsoleOutput",
                       json_pack("{sssb}", "InstanceId", machine, "Latest", true), &reply));
    const char *encoded = json_get_text(reply, "output");
    AUTO(buf_release) struct buf text = {0};
    base64_decode(encoded ? encoded : "", &text);

    /* What follows the switch's own line is only the machine going down. */
    AUTO(strv_release) struct strv lines = {0};
    strv_split(&lines, buf_str(&text), "\r\n");
    size_t end = lines.len;
    for (size_t i = 0; i < lines.len; i++)
        if (strstr(lines.items[i], "gpurig: ") || strstr(lines.items[i], "  hint: "))
            end = i + 1;
    struct buf words = {0};
    for (size_t i = end - SMALLER(end, CONSOLE_LINES); i < end; i++)
        buf_addf(&words, "%s\n%s", words.len ? "" : "its console ended with:", lines.items[i]);
    return words.data;
}

static void read_instance(const json_t *instance, struct sighting *out)
{
    const char *state = json_get_text(json_object_get(instance, "instanceState"), "name");
    const char *why = json_get_text(json_object_get(instance, "stateReason"), "code");
    /* From "shutting-down" there is no way back, and nothing more is billed. */
    bool gone = streq(state, "shutting-down") || streq(state, "terminated");
    out->seen = gone ? SEEN_GONE : SEEN_RUNNING;
    out->machine = xstrdup(json_get_text(instance, "instanceId"));
    out->began_ms = ec2_time_ms(json_get_text(instance, "launchTime"));
    out->ended_ms = gone ? ec2_time_ms(json_get_text(instance, "reason")) : 0;
    out->preempted = gone && streq(why, "Server.SpotInstanceTermination");
}

static struct error *aws_observe(struct target *target, const struct record *record,
                                 struct sighting *out)
{
    struct aws_target *self = aws_target_of(target);
    const struct rental *rental = hire_open_rental(&record->hire);
    out->seen = rental ? SEEN_RUNNING : SEEN_GONE;
    if (!rental || (streq(self->seen_running, rental->token) && rental->machine &&
                    clock_steady_ms() - self->seen_ms < ASK_AGAIN_MS))
        return NULL;

    const char *region = json_get_text(rental->offer, "region");
    AUTO(json_freep) json_t *instances = NULL;
    TRY(ec2_instances(self->aws, region,
                      ec2_filters(rental->machine ? WORDS("instance-id", rental->machine)
                                                  : WORDS("client-token", rental->token)),
                      &instances));
    if (json_array_size(instances))
        read_instance(json_array_get(instances, 0), out);
    else
        out->seen = rental->machine && clock_wall_ms() - rental->requested_ms < SHOWS_WITHIN_MS
                        ? SEEN_UNKNOWN
                        : SEEN_GONE;

    replace_string(&self->seen_running, out->seen == SEEN_RUNNING ? xstrdup(rental->token) : NULL);
    self->seen_ms = clock_steady_ms();
    if (out->seen == SEEN_GONE && rental->machine && !out->preempted &&
        record->attempt.outcome == OUTCOME_NONE)
        out->last_words = read_console(self->aws, region, rental->machine);
    return NULL;
}

/* The agent reads its record every few seconds, and needs no telling. */
static struct error *aws_end(UNUSED struct target *target, UNUSED const struct record *record)
{
    return NULL;
}

static struct error *aws_terminate(struct target *target, const struct record *record)
{
    struct aws_target *self = aws_target_of(target);
    const struct rental *rental = hire_open_rental(&record->hire);
    replace_string(&self->seen_running, NULL);
    return rental
               ? ec2_terminate(self->aws, json_get_text(rental->offer, "region"), rental->machine)
               : NULL;
}

static struct error *aws_release(struct target *target, const struct record *record,
                                 enum release what)
{
    struct aws_target *self = aws_target_of(target);
    aws_close_door(target, record);
    if (what != RELEASE_ALL &&
        (what != RELEASE_SECRETS || !record->spec.secret_names.len || record->state == JOB_STOPPED))
        return NULL;
    AUTO(freep) char *name = xasprintf(SECRETS_PARAMETER, self->account.bucket, record->id);
    json_t *params = json_pack("{ss}", "Name", name);
    return error_ignore(
        aws_ask(self->aws, AWS_SSM, self->account.region, "DeleteParameter", params, NULL),
        ERR_NOT_FOUND);
}

const struct target_ops aws_ops = {
    .name = "aws",
    .place = PLACE_REGION,
    .rents = true,
    .make = aws_make,
    .free = aws_free,
    .reach = aws_reach,
    .may_have_jobs = aws_may_have_jobs,
    .set_up = aws_set_up,
    .check = aws_check,
    .plan = aws_plan,
    .provide = aws_provide,
    .launch = aws_launch,
    .observe = aws_observe,
    .end = aws_end,
    .terminate = aws_terminate,
    .release = aws_release,
    .open_machine = aws_open_machine,
    .sweep = aws_sweep,
    .remove_stray = aws_remove_stray,
};
