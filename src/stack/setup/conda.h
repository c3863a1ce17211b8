/* Conda's way of naming packages, put as pip's requirements (data/conda.tsv). */
#pragma once

#include "stack/setup/wants.h"

/* An entry of `stack`: "python=3.12", "numpy=1.26", or any line of a requirements file. */
MUST_USE struct error *conda_take_stack_entry(const char *entry, struct wants *wants);

/* An environment.yml. Packages for which no wheel is known to stand in are refused by name. */
MUST_USE struct error *conda_take_file(const char *path, struct wants *wants);
