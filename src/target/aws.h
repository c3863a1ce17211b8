/* What the files of the AWS target share. */
#pragma once

#include "cloud/s3.h"
#include "offer/offer.h"
#include "store/job.h"
#include "target/aws_account.h"
#include "target/target.h"

#define TAG_JOB "gpurig:job"
#define TAG_ATTEMPT "gpurig:attempt"
#define TAG_STORE "gpurig:store"

/* A key below this names each region in which something was ever asked for. */
#define REGIONS_USED "regions/"

struct aws_target {
    struct target target;
    struct aws *aws;
    struct aws_account account; /* empty until `reach` */

    /* A machine that was seen running a moment ago is not asked about again. */
    char *seen_running;
    int64_t seen_ms;
};

static inline struct aws_target *aws_target_of(struct target *target)
{
    return (struct aws_target *)target;
}

/* The session, opened at its first use. */
struct aws *aws_session(struct target *target);

struct error *aws_check(struct target *target, const struct spec *spec);
struct error *aws_plan(struct target *target, const struct plan_request *request,
                       struct record *record);
struct error *aws_launch(struct target *target, struct job *job);
struct error *aws_open_machine(struct target *target, struct job *job, struct target **out);
struct error *aws_sweep(struct target *target, struct strays_found *out);
struct error *aws_remove_stray(struct target *target, const struct stray *stray);

/* Removes the security group through which `ssh` reached a job's machines, if it can yet. */
void aws_close_door(struct target *target, const struct record *record);

/* The hexadecimal SHA-256 of the agent for an architecture, and its bytes. */
MUST_USE struct error *aws_agent_read(const char *arch, struct buf *bytes, char **sha256);

/* What a machine does at boot, as RunInstances takes it. */
NONNULL_RESULT char *aws_user_data(const struct aws_account *account, const struct record *record,
                                   const char *token, const char *agent_sha256, int64_t until_ms);
