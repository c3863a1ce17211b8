/* The one step that moves a job along. It is pure, and any number of watchers may take it. */
#pragma once

#include "target/target.h"

enum action { ACTION_NONE, ACTION_LAUNCH, ACTION_END };

struct decision {
    bool changed; /* the record must be committed before the action is taken */
    enum action action;
};

/* Takes at most one step. `seen` must have been observed after the record was read. */
struct decision reconcile(struct record *record, enum seen seen, int64_t now_ms);

/* Whether an attempt that ended so is blamed on the snapshot that it began from. */
bool failed_at_once(const struct attempt *attempt);

/* Makes a stopped or failed job wait for its next attempt. */
void record_resume(struct record *record);
