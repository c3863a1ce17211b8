/* A sample of GPUs as text. Its columns keep their places from one sample to the next. */
#pragma once

#include "stack/probe/gpus.h"

/* Appends a line for each GPU, then one for each process. Adds bars if they fit in `width`. */
void gpu_view(struct buf *out, const struct gpus *gpus, size_t width);
