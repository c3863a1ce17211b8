/* Other programs. They start from an argument vector, with default signal handling. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct proc {
    const char *const *argv; /* argv[0] is looked up on our own PATH */
    const char *const *env;  /* NULL: ours */
    const char *dir;         /* NULL: ours */
    bool own_session;        /* away from the terminal, in a process group of its own */

    /* For proc_run only. */
    const struct buf *input; /* NULL: none */
    int timeout_ms;          /* 0: none. A program with a timeout gets its own session. */
    bool merge_output;       /* standard error goes to `out` too */
};

struct proc_result {
    int status; /* as a shell gives it: 128 and the signal for a killed program */
    struct buf out, err;
};

/*
 * Runs a program to its end and collects the first 64 MiB of each output. A non-zero status is a
 * result, not an error. A missing program is ERR_NOT_FOUND. At the timeout its process group is
 * killed, and the error is ERR_TIMEOUT; one that is stuck in the kernel is left behind.
 */
MUST_USE struct error *proc_run(const struct proc *proc, struct proc_result *out);
void proc_result_release(struct proc_result *result);

/* Starts a program with fds[i] as its descriptor i, or /dev/null where that is negative. */
MUST_USE struct error *proc_spawn(const struct proc *proc, const int fds[], size_t count,
                                  pid_t *out);

/* Replaces this process with a program. Returns only if that fails. `env` may be NULL. */
NONNULL_RESULT struct error *proc_become(const char *const argv[], const char *const env[]);

/* Waits for a child, and returns its status as a shell gives it. */
int proc_wait(pid_t pid);
int proc_status(int wait_status);

/* Both ends are close-on-exec. */
MUST_USE struct error *proc_pipe(int *read_end, int *write_end);

/* Where a program is on PATH, or NULL. The caller frees it. */
char *proc_find(const char *name);

/* This process's environment. */
const char *const *proc_environment(void);
