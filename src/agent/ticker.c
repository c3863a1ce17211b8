#include "agent/ticker.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>

#include "base/proc.h"

static void *tick_until_stopped(void *context)
{
    struct ticker *ticker = context;
    struct pollfd stop = {.fd = ticker->stop_read, .events = POLLIN};
    while (poll(&stop, 1, (int)SMALLER(ticker->delay_ms, INT32_MAX)) <= 0)
        ticker->delay_ms = ticker->tick(ticker->context);
    return NULL;
}

struct error *ticker_start(struct ticker *ticker)
{
    TRY(proc_pipe(&ticker->stop_read, &ticker->stop_write));
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&ticker->thread, NULL, tick_until_stopped, ticker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    ticker->running = code == 0;
    if (ticker->running)
        return NULL;
    closep(&ticker->stop_read);
    closep(&ticker->stop_write);
    errno = code;
    return error_errno("cannot start a thread");
}

void ticker_stop(struct ticker *ticker)
{
    if (!ticker->running)
        return;
    closep(&ticker->stop_write);
    pthread_join(ticker->thread, NULL);
    closep(&ticker->stop_read);
    ticker->running = false;
}
