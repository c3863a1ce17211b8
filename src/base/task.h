/* Work beside the calling thread. The threads made here take no signals. */
#pragma once

#include <pthread.h>

#include "base/error.h"

/* Zero is idle. */
struct task {
    pthread_t thread;
    bool running;
    struct error *(*work)(void *context);
    void *context;
    struct error *err;
};

/* The task must be idle, and stay where it is until task_finish. */
MUST_USE struct error *task_start(struct task *task, struct error *(*work)(void *), void *context);

/* Waits for the work, if any, and returns its outcome. The task is then idle. */
MUST_USE struct error *task_finish(struct task *task);

/*
 * Calls `work` for each index below `count`, in order, up to `width` at a time. The calling thread
 * is one of the workers. After a failure no more is begun, and that failure is returned.
 */
MUST_USE struct error *tasks_for_each(size_t count, size_t width,
                                      struct error *(*work)(void *context, size_t index),
                                      void *context);

/* Holds a mutex to the end of the block. */
#define HOLD(mutex)            \
    UNUSED AUTO(mutex_unlockp) \
    pthread_mutex_t *held_ = mutex_locked(mutex)

static inline pthread_mutex_t *mutex_locked(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void mutex_unlockp(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Waits for a signal on `cond`, or for `ms`. */
void cond_wait_ms(pthread_cond_t *cond, pthread_mutex_t *mutex, int64_t ms);
