/* What gpurig keeps in an AWS account: one CloudFormation stack (docs/aws-account.md). */
#pragma once

#include "base/notes.h"
#include "cloud/aws.h"

#define AWS_USUAL_STACK "gpurig"

/* Owns its strings. Only `profile` may be NULL. */
struct aws_account {
    char *profile; /* as given to aws_open */
    char *id;      /* twelve digits */
    char *stack;   /* its name */
    char *region;  /* of the stack, the bucket and the secrets */
    char *bucket;
    char *instance_profile;   /* its name, for RunInstances */
    struct strv read_buckets; /* other buckets that machines may read */
};

void aws_account_release(struct aws_account *account);

/*
 * In all of these, `aws` is the session of aws_open(profile).
 *
 * Gives the account as this computer remembers it, else looks for the usual stack in every region
 * and remembers that. ERR_NOT_FOUND if there is none.
 */
MUST_USE struct error *aws_account_find(struct aws *aws, const char *profile,
                                        struct aws_account *out);

/* Only what this computer remembers; contacts nothing. Else ERR_NOT_FOUND. */
MUST_USE struct error *aws_account_recall(const char *profile, struct aws_account *out);

/* Appends the accounts of all profiles that this computer remembers; contacts nothing. */
struct aws_accounts {
    VEC(struct aws_account);
};

void aws_accounts_recall(struct aws_accounts *out);
void aws_accounts_release(struct aws_accounts *accounts);

/* Zero is the usual set-up. */
struct aws_setup {
    const char *region; /* NULL: the login's, else us-east-1 */
    const char *stack;  /* NULL: AWS_USUAL_STACK */
    struct strv read_buckets;
};

/* Tells, through `notes`, what aws_account_create would make. Contacts nothing. */
void aws_account_plan(const struct aws *aws, const struct aws_setup *setup,
                      const struct notes *notes);

/*
 * Makes the stack and the role that spot machines need, waits for them, and remembers the account.
 * Call it only after the plan was accepted. If it is interrupted, calling it again carries on.
 */
MUST_USE struct error *aws_account_create(struct aws *aws, const char *profile,
                                          const struct aws_setup *setup, const struct notes *notes,
                                          struct aws_account *out);
