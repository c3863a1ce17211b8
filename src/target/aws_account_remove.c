#include "target/aws_account_remove.h"

#include "base/text.h"
#include "cloud/s3.h"
#include "store/job.h"

void aws_leftovers_release(struct aws_leftovers *leftovers)
{
    strv_release(&leftovers->jobs);
    strv_release(&leftovers->under_way);
    strv_release(&leftovers->unpulled);
    strv_release(&leftovers->machines);
    strv_release(&leftovers->groups);
}

static struct error *judge_job(struct store *store, const char *id, struct aws_leftovers *out)
{
    AUTO(job_release) struct job job = {0};
    struct error *err = job_open(store, id, &job);
    if (error_is(err, ERR_CORRUPT)) {
        error_free(err);
        strv_add(&out->unpulled, id);
        return NULL;
    }
    if (err)
        return error_ignore(err, ERR_NOT_FOUND);
    const struct snapshot *newest = record_newest_files(&job.record);
    if (!job_state_is_final(job.record.state))
        strv_add(&out->under_way, id);
    else if (newest && newest->files && job.record.pulled != newest->serial)
        strv_add(&out->unpulled, id);
    return NULL;
}

static struct error *find_jobs(const char *profile, const char *bucket, const char *region,
                               struct aws_leftovers *out)
{
    AUTO(store_freep) struct store *store = store_in_s3(profile, false, bucket, region, "");
    TRY(error_ignore(job_list(store, &out->jobs), ERR_NOT_FOUND));
    VEC_EACH (id, &out->jobs)
        TRY(judge_job(store, *id, out));
    return NULL;
}

static struct aws_call listing(const char *operation, const char *region, const char *bucket)
{
    return (struct aws_call){
        .service = AWS_EC2,
        .region = region,
        .operation = operation,
        .params = json_pack("{s:[{s:s, s:[s]}]}", "Filters", "Name", "tag:gpurig:store", "Values",
                            bucket),
        .all_pages = true,
    };
}

static void read_listing(const struct aws_call *call, struct aws_leftovers *out)
{
    size_t i, j;
    json_t *item, *machine;
    json_array_foreach (json_object_get(call->reply, "securityGroupInfo"), i, item)
        if (json_get_text(item, "groupId"))
            strv_set(&out->groups, json_get_text(item, "groupId"), call->region);
    json_array_foreach (json_object_get(call->reply, "reservationSet"), i, item)
        json_array_foreach (json_object_get(item, "instancesSet"), j, machine) {
            const char *id = json_get_text(machine, "instanceId");
            const char *state = json_get_text(json_object_get(machine, "instanceState"), "name");
            if (id && !streq(state, "terminated"))
                strv_addf(&out->machines, "%s in %s", id, call->region);
        }
}

/* A region that the account may not look at is one that it could not have rented in. */
static struct error *find_tagged(struct aws *aws, const char *bucket, const char *home,
                                 struct aws_leftovers *out)
{
    AUTO(strv_release) struct strv regions = {0};
    aws_enabled_regions(aws, home, &regions);
    size_t count = 2 * regions.len;
    AUTO(freep) struct aws_call *calls = xcalloc(count, sizeof *calls);
    for (size_t i = 0; i < count; i++)
        calls[i] = listing(i % 2 ? "DescribeSecurityGroups" : "DescribeInstances",
                           regions.items[i / 2], bucket);
    aws_call_many(aws, calls, count);

    struct error *first = NULL;
    for (size_t i = 0; i < count; i++) {
        struct error *err = TAKE(calls[i].err);
        first =
            error_first(first, streq(calls[i].region, home) ? err : error_ignore(err, ERR_DENIED));
        read_listing(&calls[i], out);
        aws_call_release(&calls[i]);
    }
    return first;
}

struct error *aws_leftovers_find(struct aws *aws, const char *profile,
                                 const struct aws_stack *stack, struct aws_leftovers *out)
{
    const char *bucket = aws_stack_output(stack, "Bucket");
    if (!bucket)
        return NULL;
    TRY(error_wrap(find_jobs(profile, bucket, stack->region, out), "cannot list the jobs"));
    return error_wrap(find_tagged(aws, bucket, stack->region, out), "cannot list the machines");
}

static struct error *delete_group(struct aws *aws, const char *id_and_region)
{
    AUTO(freep) char *id = xstrndup(id_and_region, strcspn(id_and_region, "="));
    struct error *err = aws_ask(aws, AWS_EC2, id_and_region + strlen(id) + 1, "DeleteSecurityGroup",
                                json_pack("{s:s}", "GroupId", id), NULL);
    return error_wrap(error_ignore(err, ERR_NOT_FOUND), "cannot delete the security group %s", id);
}

struct error *aws_account_remove(struct aws *aws, struct aws_stack *stack,
                                 const struct aws_leftovers *leftovers, const struct notes *notes)
{
    /* Only the stack tells which groups are ours, so it goes last. */
    VEC_EACH (group, &leftovers->groups)
        TRY(delete_group(aws, *group));
    const char *name = aws_stack_output(stack, "Bucket");
    if (name) {
        struct s3_bucket bucket = s3_bucket(aws, name, stack->region);
        TRY(error_wrap(error_ignore(s3_delete_all(&bucket, ""), ERR_NOT_FOUND),
                       "cannot empty the bucket"));
    }
    return error_wrap(aws_stack_delete(aws, stack, notes), "cannot delete the stack");
}
