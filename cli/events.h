/* What wakes the main thread of a run: signals, and consumers that end. */
#ifndef WEIR_CLI_EVENTS_H
#define WEIR_CLI_EVENTS_H

#include <pthread.h>
#include <weir/types.h>

enum event { EVENT_NONE, EVENT_STOP, EVENT_RELOAD, EVENT_ENDED };

/* Catches the signals, and gives the descriptor that is readable while an event waits. Until
 * events_defer_stop, no message has been taken, and a stop ends the process there and then. */
weir_status events_open(int *descriptor, weir_error *error);
void events_defer_stop(void);
/* Once every message is settled: a stop again ends the process, which may be waiting to close. */
void events_exit_on_stop(int status);

/* Any thread. */
void events_post(enum event event);
/* Does not wait. */
enum event events_next(void);

/* Starts a thread that signals do not interrupt. */
weir_status events_start_thread(pthread_t *thread, void *(*run)(void *), void *argument,
                                weir_error *error);

#endif
