/* The variables that gpurig gives every job: its own, and SkyPilot's for a single node. Pure. */
#pragma once

#include "job/record.h"

/* A bare NAME among them is to be unset. */
void variables_of_attempt(const struct record *record, struct strv *out);
void variables_set_gpu_count(struct strv *variables, size_t count);
