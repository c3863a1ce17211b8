/* What an agent does beside its attempt on a machine that gpurig rented. */
#pragma once

#include "store/job.h"

struct rented {
    const char *switch_path; /* the file that holds the time at which the machine powers off */
    struct imds *imds;
    bool noticed; /* the cloud is taking the machine back */
};

/*
 * Sets this process up for the job's store, checks that the record wants the machine of this
 * request, and makes the job's workspace. Sets *attempt.
 */
MUST_USE struct error *rented_arrive(const char *id, const char *token, const char *bucket,
                                     const char *region, int *attempt);

/*
 * For each look of the guard: moves the switch on, within the job's limits; lets in whom the record
 * names; and sets `noticed`.
 */
void rented_tend(struct rented *rented, struct job *job);

/* Has the machine power off when the agent has gone, unless the cloud is about to take it. */
void rented_leave(struct rented *rented);
