#include "base/task.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"

static void *run(void *context)
{
    struct task *task = context;
    task->err = task->work(task->context);
    return NULL;
}

struct error *task_start(struct task *task, struct error *(*work)(void *), void *context)
{
    *task = (struct task){.work = work, .context = context};
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&task->thread, NULL, run, task);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    task->running = code == 0;
    errno = code;
    return task->running ? NULL : error_errno("cannot start a thread");
}

struct error *task_finish(struct task *task)
{
    if (task->running)
        pthread_join(task->thread, NULL);
    task->running = false;
    return TAKE(task->err);
}

struct queue {
    atomic_size_t next;
    size_t count;
    struct error *(*work)(void *context, size_t index);
    void *context;
};

static struct error *drain(void *context)
{
    struct queue *queue = context;
    for (size_t i = 0; (i = queue->next++) < queue->count;) {
        struct error *err = queue->work(queue->context, i);
        if (err) {
            queue->next = queue->count;
            return err;
        }
    }
    return NULL;
}

struct error *tasks_for_each(size_t count, size_t width,
                             struct error *(*work)(void *context, size_t index), void *context)
{
    struct queue queue = {0, count, work, context};
    size_t workers = SMALLER(count, width);
    AUTO(freep) struct task *helpers = xcalloc(workers, sizeof *helpers);
    /* With fewer threads it only takes longer. */
    for (size_t i = 1; i < workers; i++)
        error_free(task_start(&helpers[i], drain, &queue));
    struct error *err = drain(&queue);
    for (size_t i = 1; i < workers; i++)
        err = error_first(err, task_finish(&helpers[i]));
    return err;
}

void cond_wait_ms(pthread_cond_t *cond, pthread_mutex_t *mutex, int64_t ms)
{
    int64_t until_ms = clock_wall_ms() + ms;
    struct timespec until = {until_ms / SECOND_MS, until_ms % SECOND_MS * 1000000};
    pthread_cond_timedwait(cond, mutex, &until);
}
