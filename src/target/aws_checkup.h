/* Tries, without renting anything, all that a job on AWS will need. */
#pragma once

#include "offer/offer.h"
#include "target/aws_account.h"

enum check_result { CHECK_OK, CHECK_WARNING, CHECK_ERROR };

struct aws_finding {
    const char *id; /* "login", "quota-g-spot" */
    enum check_result result;
    char *summary;
    struct strv fix;
};

struct aws_findings {
    VEC(struct aws_finding);
};

/* Borrows everything. */
struct aws_checkup {
    struct aws *aws;
    const char *profile;
    const char *stack;           /* NULL: the remembered or usual one */
    const char *region;          /* where machines would run; NULL: the stack's */
    const char *subnet;          /* NULL: the default VPC's */
    const struct offer *machine; /* what the quotas must allow; NULL: a small one of each family */
};

/* Stops early only if there is no login. */
void aws_checkup_run(const struct aws_checkup *given, struct aws_findings *out);
void aws_findings_release(struct aws_findings *findings);

/* The parts of that, for the files that hold them. `checkup->region` is set by then. */
PRINTF(4, 5)
struct aws_finding *aws_found(struct aws_findings *out, const char *id, enum check_result result,
                              const char *format, ...);

/* Takes `err` over. Its hint becomes the fix. */
void aws_found_failure(struct aws_findings *out, const char *id, enum check_result result,
                       struct error *err);

/* A line for the AWS CLI, with the checkup's region and profile. The caller frees it. */
NONNULL_RESULT char *aws_checkup_command(const struct aws_checkup *checkup,
                                         const char *const words[]);

/* Returns the id of a subnet that machines could use, or NULL. The caller frees it. */
MUST_USE char *aws_check_network(const struct aws_checkup *checkup, struct aws_findings *out);
void aws_check_quotas(const struct aws_checkup *checkup, struct aws_findings *out);
