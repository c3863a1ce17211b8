/* Notices that a job wastes its GPUs, from samples over time. It reads no clock and no file. */
#pragma once

#include "base/clock.h"
#include "stack/probe/gpus.h"

/* Loading data and compiling may keep a GPU waiting for some minutes. */
#define GPU_USE_PATIENCE_MS (5 * MINUTE_MS)

struct gpu_history {
    char *uuid;
    int64_t idle_since_ms; /* when it was first seen, or last seen busy */
};

/* Zero is a job of which nothing has been seen. */
struct gpu_use {
    VEC(struct gpu_history);
    int64_t patience_ms; /* 0: GPU_USE_PATIENCE_MS */
    int64_t working_since_ms;
    bool working, told_idle, told_partly_idle;
};

/*
 * Takes a sample, in which the job's GPUs are those with these `uuids` (NULL: all). Returns a
 * warning for the caller to free, or NULL. It warns once that all stay idle, and once that some do
 * while the rest work. A GPU that does not report its use, as in MIG mode, is never called idle.
 */
MUST_USE char *gpu_use_add(struct gpu_use *use, const struct gpus *sample, const struct strv *uuids,
                           int64_t steady_ms);

void gpu_use_release(struct gpu_use *use);
