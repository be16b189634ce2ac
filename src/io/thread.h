/* Threads that stay out of the host program's way, and waits on the monotonic clock. */
#ifndef WEIR_IO_THREAD_H
#define WEIR_IO_THREAD_H

#include <pthread.h>
#include <signal.h>

#include "io/clock.h"

/* Starts a thread with signals blocked: it takes none of the program's, and a closed pipe gives
 * it EPIPE. */
weir_status thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                         weir_error *error);

/* Runs a call that may block for ever, and leaves it behind on its thread after `timeout`. It must
 * own its argument. False if no thread could be had, and it has not run. */
bool thread_try(void *(*run)(void *), void *argument, weir_duration timeout);

/* Between these two, a closed pipe gives the caller's own thread EPIPE, and does not end the
 * program.
 */
void thread_block_sigpipe(sigset_t *before);
void thread_restore_sigpipe(const sigset_t *before);

/* Waits for a signal or the deadline, which may be NEVER. False if the deadline came. */
bool thread_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, weir_time deadline);

#endif
