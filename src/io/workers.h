/* Threads for what blocks. A pool starts them as they are needed, up to its limit; a pool of one
 * runs its tasks in order. Only the loop's thread calls these functions. */
#ifndef WEIR_IO_WORKERS_H
#define WEIR_IO_WORKERS_H

#include "io/loop.h"

/* Part of the caller's own struct, which the pool borrows from submit until `done`. */
struct task {
    struct link link;
    void (*run)(struct task *);  /* on a worker */
    void (*done)(struct task *); /* afterwards, on the loop's thread */
};

struct workers;

/* Starts the first thread, so that a submitted task is sure to run. */
weir_status workers_new(struct workers **workers, struct loop *loop, size_t max_threads,
                        weir_error *error);
void workers_submit(struct workers *workers, struct task *task);
/* Waits for the tasks that are running. Calls `done` for them, and also for those that never ran,
 * so that each task is freed in one place. Takes NULL. */
void workers_free(struct workers *workers);

/* Whether workers_free has begun. Any thread. */
bool workers_closing(const struct workers *workers);

/* For the loop: wakes workers for what was submitted, and calls `done` for what has run. */
void workers_dispatch(struct loop *loop);
void workers_collect(struct loop *loop);

#endif
