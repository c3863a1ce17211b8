#include "agent/rented.h"

#include <fcntl.h>
#include <unistd.h>

#include "agent/workspace.h"
#include "base/dirs.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "cloud/aws.h"
#include "cloud/imds.h"
#include "job/cost.h"

/* A machine outlives an agent that hangs by no more than this. */
#define LEASE_MS (10 * MINUTE_MS)

/* The cloud takes a machine two minutes after its notice, and then charges less than if we went. */
#define LINGER_MS (3 * MINUTE_MS)

enum { KEY_FILE_LIMIT = 1 << 20 };

struct arrival {
    const char *token;
    char *machine, *host_key;
    int attempt;
};

static struct error *write_arrival(struct record *record, void *context)
{
    struct arrival *arrival = context;
    struct rental *rental = hire_open_rental(&record->hire);
    if (!rental || !streq(rental->token, arrival->token) || record->state != JOB_STARTING)
        return error_new(ERR_CONFLICT, "job %s no longer wants this machine", record->id);
    /* The client may have died before it heard EC2's answer. */
    if (!rental->machine)
        rental_settle(rental, arrival->machine, 0);
    replace_string(&record->hire.host_key, xstrdup(arrival->host_key));
    replace_string(&record->hire.login_user, xstrdup(getenv("USER")));
    arrival->attempt = rental->attempt;
    return NULL;
}

static struct error *fetch_secrets(const char *id, const char *bucket, const char *region,
                                   struct strv *out)
{
    AUTO(aws_freep) struct aws *aws = aws_open_on_instance();
    AUTO(freep) char *name = xasprintf(SECRETS_PARAMETER, bucket, id);
    AUTO(json_freep) json_t *reply = NULL, *holder = NULL;
    TRY(aws_ask(aws, AWS_SSM, region, "GetParameter",
                json_pack("{sssb}", "Name", name, "WithDecryption", true), &reply));
    const char *value = json_get_text(json_object_get(reply, "Parameter"), "Value");
    /* The parser's own complaint would quote them. */
    if (!value || error_failed(json_parse(value, strlen(value), &holder)))
        return error_new(ERR_CORRUPT, "the job's secrets are damaged");
    json_get_strv(holder, "secrets", out);
    return NULL;
}

struct error *rented_arrive(const char *id, const char *token, const char *bucket,
                            const char *region, int *attempt)
{
    store_use_bucket(bucket, region);
    AUTO(store_freep) struct store *store = store_of_this_machine();
    AUTO(imds_freep) struct imds *imds = imds_open(true);
    AUTO(buf_release) struct buf machine = {0}, host_key = {0};
    TRY(imds_get(imds, "instance-id", &machine));
    error_free(file_read("/etc/ssh/ssh_host_ed25519_key.pub", KEY_FILE_LIMIT, &host_key));

    AUTO(job_release) struct job job = {0};
    struct arrival arrival = {token, machine.data, host_key.data};
    TRY(job_open(store, id, &job));
    TRY(job_change(&job, write_arrival, &arrival));

    AUTO(private_release) struct private private = {0};
    strv_add_all(&private.environment, proc_environment());
    if (job.record.spec.secret_names.len)
        TRY(error_wrap(fetch_secrets(id, bucket, region, &private.secrets),
                       "cannot fetch the job's secrets"));
    AUTO(freep) char *workspace = workspace_path(id, "");
    TRY(dir_make(workspace, 0700));
    *attempt = arrival.attempt;
    return private_write(id, &private);
}

/* In place and at one length, so that the switch never reads half a time, even on a full disk. */
static void set_switch(const struct rented *rented, int64_t off_ms)
{
    AUTO(freep) char *line = xasprintf("%010lld\n", (long long)(off_ms / SECOND_MS));
    AUTO(closep) int fd = open(rented->switch_path, O_WRONLY | O_CLOEXEC);
    if (!fd_write(fd, line, strlen(line)))
        fprintf(stderr, "gpurig: cannot set the switch in '%s'\n", rented->switch_path);
}

static struct error *write_keys_installed(struct record *record, void *count)
{
    record->hire.keys_installed = *(const int *)count;
    return NULL;
}

static struct error *let_in(struct job *job)
{
    const struct strv *keys = &job->record.hire.login_keys;
    if (keys->len <= (size_t)job->record.hire.keys_installed)
        return NULL;
    AUTO(freep) char *dir = path_join(dirs_home(), ".ssh");
    AUTO(freep) char *path = path_join(dir, "authorized_keys");
    AUTO(freep) char *lines = strv_join(keys, "\n");
    AUTO(freep) char *text = xasprintf("\n%s\n", lines);
    AUTO(closep) int fd = -1;
    TRY(dir_make(dir, 0700));
    TRY(file_open(path, O_WRONLY | O_CREAT | O_APPEND, 0600, &fd));
    if (!fd_write(fd, text, strlen(text)))
        return error_errno("cannot write '%s'", path);
    return job_change(job, write_keys_installed, &(int){(int)keys->len});
}

void rented_tend(struct rented *rented, struct job *job)
{
    int64_t now_ms = clock_wall_ms(), off_ms = switch_off_ms(&job->record, now_ms);
    set_switch(rented, SMALLER(now_ms + LEASE_MS, off_ms));
    error_free(let_in(job));

    const struct rental *rental = hire_open_rental(&job->record.hire);
    if (rented->noticed || !rental || !streq(json_get_text(rental->offer, "market"), "spot"))
        return;
    if (!rented->imds)
        rented->imds = imds_open(true);
    AUTO(buf_release) struct buf action = {0};
    rented->noticed = !error_failed(imds_get(rented->imds, "spot/instance-action", &action));
}

void rented_leave(struct rented *rented)
{
    imds_freep(&rented->imds);
    if (!rented->noticed)
        return;
    AUTO(freep) char *mark = path_join(dirs_home(), ".gpurig-linger");
    set_switch(rented, clock_wall_ms() + LINGER_MS);
    error_free(file_write(mark, "", 0, 0600));
}
