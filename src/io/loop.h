/* A consumer's event loop: libuv, and a way for other threads to wake it. */
#ifndef WEIR_IO_LOOP_H
#define WEIR_IO_LOOP_H

#include <uv.h>

#include "base/list.h"

struct loop {
    uv_loop_t uv;
    uv_async_t waker;
    uv_timer_t alarm;
    struct list pools; /* of workers */
    bool turning;
};

weir_status loop_open(struct loop *loop, weir_error *error);

/* Handles whatever is ready, after waiting up to `wait` for something to be. */
void loop_turn(struct loop *loop, weir_duration wait);

/* Handles all that is ready, and what becomes ready by that, without waiting. */
void loop_catch_up(struct loop *loop);

/* Keeps this turn from waiting. A timer callback that finishes something calls it, since libuv
 * runs due timers before it waits. Loop thread only, and cheaper than loop_wake. */
void loop_hurry(struct loop *loop);

/* Turns the loop until *done. For calls that are made while opening, before the engine runs. */
void loop_await(struct loop *loop, const bool *done);

/* Ends the wait of this turn or the next. Any thread, or a signal handler. */
void loop_wake(struct loop *loop);

/* Closes a handle that came from malloc, and frees it once the loop has let it go. */
void loop_free_handle(uv_handle_t *handle);

/* Every other handle must be closing or closed. Runs their close callbacks. */
void loop_close(struct loop *loop);

#endif
