/* A job's Python environment, made with uv and cached by what it holds. */
#pragma once

#include "base/notes.h"
#include "stack/probe/gpus.h"

struct pyenv_request {
    const char *workdir;      /* whose requirement files count where `stack` is empty */
    const struct strv *stack; /* "python=3.12", or a requirement as pip takes it */
    const struct gpus *gpus;  /* those that the job may use; none: take CPU builds */
    const char *const *env;   /* for uv and pip: the job's, with its index and proxy settings */
    /*
     * Where to make an environment that the job may change, as its own `pip install` would.
     * NULL shares the cached one.
     */
    const char *private_dir;
    const struct notes *notes;
};

struct pyenv {
    char *dir;      /* the virtual environment; NULL if nothing asked for one */
    bool gpu_build; /* it holds a framework that was chosen to use a GPU */
};

/* Several jobs may ask at once, and any may be killed: none ever sees half an environment. */
MUST_USE struct error *pyenv_prepare(const struct pyenv_request *request, struct pyenv *out);
void pyenv_release(struct pyenv *pyenv);
