/*
 * The way in to a job's machine: port 22, opened to the caller's address alone. The login key goes
 * to the machine, and its host key comes back, through the record in the bucket.
 */
#include <arpa/inet.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/dirs.h"
#include "base/file.h"
#include "base/http.h"
#include "base/proc.h"
#include "base/text.h"
#include "target/aws.h"
#include "target/ec2.h"

#define CHECKIP_URL "https://checkip.amazonaws.com/"

enum { SMALL_FILE = 4096, INSTALL_WAIT_MS = 30000, SSH_PORT = 22 };

static struct error *own_key(const char *path, char **public_key)
{
    AUTO(freep) char *dir = path_parent(path);
    AUTO(freep) char *public_path = xasprintf("%s.pub", path);
    AUTO(freep) char *lock_path = xasprintf("%s.lock", path);
    AUTO(closep) int lock = -1;
    TRY(dir_make(dir, 0700));
    TRY(file_lock(lock_path, true, &lock));
    if (!file_exists(public_path)) {
        unlink(path);
        AUTO(proc_result_release) struct proc_result result = {0};
        TRY(proc_run(&(struct proc){.argv = WORDS("ssh-keygen", "-q", "-t", "ed25519", "-N", "",
                                                  "-C", "gpurig", "-f", path)},
                     &result));
    }
    AUTO(buf_release) struct buf text = {0};
    TRY(file_read(public_path, SMALL_FILE, &text));
    buf_trim(&text);
    *public_key = buf_take(&text);
    return NULL;
}

static struct error *write_key(struct record *record, void *key)
{
    if (!strv_has(&record->hire.login_keys, key))
        strv_add(&record->hire.login_keys, key);
    return NULL;
}

static struct error *check_machine_is_up(const struct record *record)
{
    const struct rental *rental = hire_open_rental(&record->hire);
    if (rental && rental->machine && record->hire.host_key && record->hire.login_user &&
        record->attempt.outcome == OUTCOME_NONE)
        return NULL;
    return error_hint(error_new(ERR_NOT_FOUND, "job %s has no machine up: it is %s", record->id,
                                job_state_name(record->state)),
                      "'gpurig logs -f %s' shows how far it is", record->id);
}

static struct error *get_key_installed(struct job *job, char *key)
{
    if (!strv_has(&job->record.hire.login_keys, key))
        TRY(job_change(job, write_key, key));
    int64_t until_ms = clock_steady_ms() + INSTALL_WAIT_MS;
    while ((size_t)job->record.hire.keys_installed < job->record.hire.login_keys.len) {
        if (!clock_ms_until(until_ms))
            return error_new(ERR_TIMEOUT, "the agent of job %s does not answer", job->record.id);
        TRY(job_wait(job, INSTALL_WAIT_MS));
        TRY(job_refresh(job));
    }
    return check_machine_is_up(&job->record);
}

static struct error *own_address(char **out)
{
    const char *url = getenv("GPURIG_CHECKIP_URL");
    AUTO(freep) char *name = dirs_data("ssh/address"), *path = file_temp_name(name);
    AUTO(buf_release) struct buf text = {0};
    struct error *err = http_download(url && *url ? url : CHECKIP_URL, path, NULL);
    if (!err)
        err = file_read(path, SMALL_FILE, &text);
    unlink(path);
    buf_trim(&text);
    if (!err && inet_pton(AF_INET, buf_str(&text), &(struct in_addr){0}) != 1)
        err = error_new(ERR_FAILED, "the answer is no IPv4 address");
    TRY(error_wrap(err, "cannot learn this computer's address"));
    *out = buf_take(&text);
    return NULL;
}

static char *door_name(const struct aws_target *self, const struct record *record)
{
    return xasprintf("%s-ssh-%s", self->account.bucket, record->id);
}

static struct error *join_group(struct aws *aws, const char *region, const json_t *instance,
                                const char *group)
{
    AUTO(strv_release) struct strv groups = {0};
    const json_t *joined = json_object_get(instance, "groupSet");
    for (size_t i = 0; i < json_array_size(joined); i++)
        strv_add_all(&groups, WORDS(json_get_text(json_array_get(joined, i), "groupId")));
    if (strv_has(&groups, group))
        return NULL;
    strv_add(&groups, group);
    json_t *params = json_pack("{ss?so}", "InstanceId", json_get_text(instance, "instanceId"),
                               "Groups", json_from_strv(&groups));
    return aws_ask(aws, AWS_EC2, region, "ModifyInstanceAttribute", params, NULL);
}

static struct error *open_port(struct aws_target *self, const struct record *record,
                               const char *region, const json_t *instance)
{
    const char *vpc = json_get_text(instance, "vpcId");
    AUTO(freep) char *address = NULL, *group = NULL, *name = door_name(self, record);
    TRY(own_address(&address));
    TRY(ec2_group(
        self->aws, region, vpc ? vpc : "", name,
        ec2_tags("security-group", WORDS(TAG_STORE, self->account.bucket, TAG_JOB, record->id)),
        &group));
    json_t *rule =
        json_pack("{sss[{sssisis[{ss+}]}]}", "GroupId", group, "IpPermissions", "IpProtocol", "tcp",
                  "FromPort", SSH_PORT, "ToPort", SSH_PORT, "IpRanges", "CidrIp", address, "/32");
    TRY(error_ignore(
        aws_ask(self->aws, AWS_EC2, region, "AuthorizeSecurityGroupIngress", rule, NULL),
        ERR_CONFLICT));
    return join_group(self->aws, region, instance, group);
}

static struct error *make_ssh_target(const struct hire *hire, const char *machine,
                                     const char *address, const char *key_path, struct target **out)
{
    AUTO(freep) char *known_hosts = dirs_cache("known-hosts/%s", machine);
    AUTO(freep) char *dir = path_parent(known_hosts);
    int key_len = (int)strcspn(hire->host_key, "\r\n");
    AUTO(freep) char *line = xasprintf("%s %.*s\n", machine, key_len, hire->host_key);
    TRY(dir_make(dir, 0700));
    TRY(file_replace(known_hosts, line, strlen(line), 0600));

    AUTO(freep) char *name = xasprintf("ssh/%s@%s", hire->login_user, address);
    TRY(target_new(name, NULL, out));
    struct strv *options = &(*out)->ssh_options;
    strv_add_all(options,
                 WORDS("-i", key_path, "-oIdentitiesOnly=yes", "-oStrictHostKeyChecking=yes",
                       "-oCheckHostIP=no", "-oUpdateHostKeys=no"));
    strv_addf(options, "-oUserKnownHostsFile=\"%s\"", known_hosts);
    strv_addf(options, "-oHostKeyAlias=%s", machine);
    return NULL;
}

struct error *aws_open_machine(struct target *target, struct job *job, struct target **out)
{
    struct aws_target *self = aws_target_of(target);
    TRY(check_machine_is_up(&job->record));
    AUTO(freep) char *key_path = dirs_data("ssh/id_ed25519"), *public_key = NULL;
    TRY(own_key(key_path, &public_key));
    TRY(get_key_installed(job, public_key));

    const struct rental *rental = hire_open_rental(&job->record.hire);
    const char *region = json_get_text(rental->offer, "region");
    AUTO(json_freep) json_t *instances = NULL;
    TRY(ec2_instances(self->aws, region, ec2_filters(WORDS("instance-id", rental->machine)),
                      &instances));
    const json_t *instance = json_array_get(instances, 0);
    const char *address = json_get_text(instance, "ipAddress"),
               *machine = json_get_text(instance, "instanceId");
    if (!address || !machine)
        return error_hint(
            error_new(ERR_FAILED, "the machine of job %s has no public address", job->record.id),
            "its subnet gives it none");
    TRY(open_port(self, &job->record, region, instance));
    return make_ssh_target(&job->record.hire, machine, address, key_path, out);
}

void aws_close_door(struct target *target, const struct record *record)
{
    struct aws_target *self = aws_target_of(target);
    AUTO(freep) char *name = door_name(self, record);
    AUTO(strv_release) struct strv regions = {0};
    VEC_EACH (rental, &record->hire.rentals)
        if (record->hire.login_keys.len &&
            !strv_has(&regions, json_get_text(rental->offer, "region")))
            strv_add(&regions, json_get_text(rental->offer, "region"));

    /* EC2 refuses while the machine is still going down. The group is free, and `gc` finds it. */
    VEC_EACH (region, &regions) {
        AUTO(json_freep) json_t *groups = NULL;
        error_free(ec2_describe(self->aws, *region, "DescribeSecurityGroups",
                                ec2_filters(WORDS("group-name", name)), "securityGroupInfo",
                                &groups));
        const char *group = json_get_text(json_array_get(groups, 0), "groupId");
        if (group)
            error_free(aws_ask(self->aws, AWS_EC2, *region, "DeleteSecurityGroup",
                               json_pack("{ss}", "GroupId", group), NULL));
    }
}
