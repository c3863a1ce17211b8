/* Takes one snapshot: stages files, stores their pieces, commits, and collects what is unused. */
#pragma once

#include "agent/draft.h"
#include "agent/kept.h"
#include "store/job.h"

/* What one snapshot hands on to the next. */
struct series {
    struct job job;
    struct kept kept;
    struct manifest saved;  /* a view: see draft.h */
    int serial;             /* of the snapshot that `saved` is, or 0 */
    struct attempt attempt; /* as it was when we began: a record that has moved on fences us */
};

struct take {
    struct scope scope;
    bool leftovers; /* perhaps torn */

    /* While the job runs: asked once the files are staged, whether they still hold. Else NULL. */
    bool (*still_at_rest)(void *context);
    void *context;
};

/* A snapshot that is given up because the files moved is ERR_INTERRUPTED. */
MUST_USE struct error *snapshot_take(struct series *series, const struct manifest *look,
                                     const struct take *take);

/* ERR_CONFLICT unless the record is still at this attempt, and at this stage of it. */
MUST_USE struct error *attempt_check_fence(const struct record *record, const struct attempt *ours);
