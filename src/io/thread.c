#include "io/thread.h"

#include "base/error.h"

weir_status thread_start(pthread_t *thread, void *(*run)(void *), void *argument, weir_error *error)
{
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    /* A fault belongs to the thread that made it: blocking one only loses the crash report. */
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int code = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code == 0 ? WEIR_OK : error_system(error, code, "cannot start a thread");
}

bool thread_try(void *(*run)(void *), void *argument, weir_duration timeout)
{
    pthread_t thread;
    if (thread_start(&thread, run, argument, NULL) != WEIR_OK) {
        return false;
    }
    int64_t millis = clock_wall_millis() + timeout / WEIR_MILLIS(1);
    struct timespec deadline = {.tv_sec = millis / 1000, .tv_nsec = WEIR_MILLIS(millis % 1000)};
    if (pthread_timedjoin_np(thread, NULL, &deadline) != 0) {
        pthread_detach(thread);
    }
    return true;
}

static sigset_t only_sigpipe(void)
{
    sigset_t pipes;
    sigemptyset(&pipes);
    sigaddset(&pipes, SIGPIPE);
    return pipes;
}

void thread_block_sigpipe(sigset_t *before)
{
    sigset_t pipes = only_sigpipe();
    pthread_sigmask(SIG_BLOCK, &pipes, before);
}

void thread_restore_sigpipe(const sigset_t *before)
{
    sigset_t pipes = only_sigpipe();
    while (!sigismember(before, SIGPIPE) && sigtimedwait(&pipes, NULL, &(struct timespec){0}) > 0) {
    }
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

bool thread_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, weir_time deadline)
{
    if (deadline == NEVER) {
        return pthread_cond_wait(condition, mutex) == 0;
    }
    struct timespec until = {.tv_sec = deadline / WEIR_SECONDS(1),
                             .tv_nsec = deadline % WEIR_SECONDS(1)};
    return pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until) == 0;
}
