#include "io/loop.h"

#include <assert.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "io/workers.h"

#define MAX_CATCH_UP_TURNS 32 /* since a peer may never fall silent */

static void on_wake(uv_async_t *waker)
{
    workers_collect(CONTAINER_OF(waker, struct loop, waker));
}

static void on_alarm(uv_timer_t *alarm)
{
    loop_hurry(CONTAINER_OF(alarm, struct loop, alarm));
}

weir_status loop_open(struct loop *loop, weir_error *error)
{
    *loop = (struct loop){0};
    int code = uv_loop_init(&loop->uv);
    if (code != 0 && loop->uv.backend_fd > 0) {
        close(loop->uv.backend_fd); /* libuv 1.44 leaves it open */
    } else if (code == 0) {
        code = uv_async_init(&loop->uv, &loop->waker, on_wake);
        if (code != 0) {
            uv_loop_close(&loop->uv);
        }
    }
    if (code != 0) {
        return error_system(error, -code, "cannot make an event loop");
    }
    uv_timer_init(&loop->uv, &loop->alarm);
    return WEIR_OK;
}

void loop_turn(struct loop *loop, weir_duration wait)
{
    assert(!loop->turning); /* libuv cannot be re-entered */
    workers_dispatch(loop);
    if (wait > 0 && wait != WEIR_FOREVER) {
        uv_update_time(&loop->uv);
        uv_timer_start(&loop->alarm, on_alarm, (uint64_t)((wait - 1) / WEIR_MILLIS(1) + 1), 0);
    }
    loop->turning = true;
    uv_run(&loop->uv, wait > 0 ? UV_RUN_ONCE : UV_RUN_NOWAIT);
    loop->turning = false;
    uv_timer_stop(&loop->alarm);
}

void loop_catch_up(struct loop *loop)
{
    struct pollfd events = {.fd = uv_backend_fd(&loop->uv), .events = POLLIN};
    for (int turns = 0; turns < MAX_CATCH_UP_TURNS && poll(&events, 1, 0) > 0; turns++) {
        loop_turn(loop, 0);
    }
}

void loop_hurry(struct loop *loop)
{
    if (loop->turning) {
        uv_stop(&loop->uv);
    }
}

void loop_await(struct loop *loop, const bool *done)
{
    while (!*done) {
        loop_turn(loop, WEIR_FOREVER);
    }
}

void loop_wake(struct loop *loop)
{
    uv_async_send(&loop->waker);
}

static void on_closed(uv_handle_t *handle)
{
    free(handle);
}

void loop_free_handle(uv_handle_t *handle)
{
    uv_close(handle, on_closed);
}

void loop_close(struct loop *loop)
{
    uv_close((uv_handle_t *)&loop->waker, NULL);
    uv_close((uv_handle_t *)&loop->alarm, NULL);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    uv_loop_close(&loop->uv);
}
