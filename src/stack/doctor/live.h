/* Really computing on the GPUs, in children that may crash or hang. */
#pragma once

#include "stack/doctor/chain.h"

/*
 * Tries each framework that was built for a GPU, or all if none was, or the driver alone if there
 * is none. Returns a list of {name, ok, gpus, error}, which is empty if there is no Python to do
 * it with. What the runs prove changes `findings`, the report's list.
 */
json_t *live_check(const struct facts *facts, const struct chain *chain, json_t *findings);
