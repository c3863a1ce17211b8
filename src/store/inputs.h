/*
 * The inputs of all jobs share one set of objects. A job claims the trees that it uses by keys
 * named "inputs/claims/JOB.TREE", and what nobody claims may be collected.
 *
 * A sender and a collector each announce themselves before looking for the other, so at least one
 * of them sees the other: the sender then waits, or the collector gives up.
 */
#pragma once

#include "job/record.h"
#include "store/objects.h"

struct objects inputs_objects(struct store *store);

/* Keeps collectors away for a day, and waits for one that is at work. */
MUST_USE struct error *inputs_begin(struct store *store, const char *id);

/* For another day, in the midst of a long upload. */
MUST_USE struct error *inputs_announce(struct store *store, const char *id);

/* Claims the trees of the record's inputs, if any, and lets collectors in again. */
MUST_USE struct error *inputs_end(struct store *store, const struct record *record);

/* Drops the claims of these jobs, and removes what no other job needs. */
MUST_USE struct error *inputs_let_go(struct store *store, const struct strv *ids);
