#include "events.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "arguments.h"
#include "text.h"

#define DEFERRED (-1)

static int ends[2]; /* open until the process ends, as the handlers are in place until then */
static atomic_int status_on_stop = EXIT_DONE;

void events_post(enum event event)
{
    int saved = errno;
    unsigned char byte = (unsigned char)event;
    ssize_t written = write(ends[1], &byte, 1);
    (void)written; /* a full pipe wakes the main thread too */
    errno = saved;
}

static void on_signal(int number)
{
    int status = status_on_stop;
    if (number != SIGHUP && status != DEFERRED) {
        _exit(status);
    }
    events_post(number == SIGHUP ? EVENT_RELOAD : EVENT_STOP);
}

weir_status events_open(int *descriptor, weir_error *error)
{
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) {
        return fail(error, WEIR_IO, "cannot make a pipe: %s", strerror(errno));
    }
    *descriptor = ends[0];
    static const int caught[] = {SIGTERM, SIGINT, SIGHUP};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigset_t unblocked;
    sigemptyset(&unblocked);
    for (size_t i = 0; i < COUNT_OF(caught); i++) {
        sigaction(caught[i], &action, NULL);
        sigaddset(&unblocked, caught[i]);
    }
    pthread_sigmask(SIG_UNBLOCK, &unblocked, NULL);
    return WEIR_OK;
}

void events_defer_stop(void)
{
    status_on_stop = DEFERRED;
}

void events_exit_on_stop(int status)
{
    status_on_stop = status;
}

enum event events_next(void)
{
    unsigned char byte;
    return read(ends[0], &byte, 1) == 1 ? byte : EVENT_NONE;
}

weir_status events_start_thread(pthread_t *thread, void *(*run)(void *), void *argument,
                                weir_error *error)
{
    sigset_t blocked;
    sigset_t before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int code = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code == 0 ? WEIR_OK : fail(error, WEIR_IO, "cannot start a thread: %s", strerror(code));
}
