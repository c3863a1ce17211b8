/* The check that comes before a job that asks for a GPU. */
#pragma once

#include "base/error.h"
#include "base/notes.h"

struct preflight {
    const char *python;        /* the job's interpreter or its environment; NULL if it has none */
    const char *const *env;    /* the job's, with its PATH and CUDA_VISIBLE_DEVICES */
    const char *dir;           /* its working folder */
    const struct notes *notes; /* hears warnings, such as an error that the kernel disproved */
};

/*
 * Examines the stack and runs a kernel on each visible GPU: in the job's frameworks, or else
 * through libcuda from the python3 on the job's PATH. It takes as long as importing them does.
 *
 * On success *out, which the caller frees, is a line such as "driver 580 · CUDA 12.9 · cuDNN 9 ·
 * torch 2.9 · ran a kernel on the L4". An error's message is the diagnosis, and its hint the fix;
 * both may have several lines. A kernel that ran outranks every finding. With no Python to run
 * one, the line says so, and only an error of the GPU or its driver fails.
 */
MUST_USE struct error *doctor_preflight(const struct preflight *request, char **out);
