/* What CUDA makes of a value of CUDA_VISIBLE_DEVICES. */
#pragma once

#include "stack/probe/facts.h"

struct selection {
    size_t reachable; /* the GPUs that there are to choose from */
    size_t taken;     /* the entries that count: those before the first that names nothing */
    size_t slices;    /* those of them that name a MIG slice */
    uint64_t gpus;    /* a bit for each GPU of the facts that is chosen */
    bool cut_short;   /* an entry names nothing */
    bool repeats;     /* an entry is given twice, which makes the whole list void */
    bool guessed;     /* an entry could not be checked, and was believed */
};

struct selection select_gpus(const struct facts *facts, const char *list);

/* Sets each GPU's `hidden`. */
void hide_unselected_gpus(struct facts *facts);
