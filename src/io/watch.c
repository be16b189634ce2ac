#include "io/watch.h"

#include <errno.h>
#include <stdlib.h>

struct watch {
    uv_poll_t poll;
    int events;
    void (*ready)(void *user);
    void *user;
};

int watch_new(struct watch **watch, struct loop *loop, int fd, void (*ready)(void *user),
              void *user)
{
    struct watch *made = malloc(sizeof *made);
    if (!made) {
        return ENOMEM;
    }
    *made = (struct watch){.ready = ready, .user = user};
    int code = uv_poll_init(&loop->uv, &made->poll, fd);
    if (code != 0) {
        free(made);
        return -code;
    }
    *watch = made;
    return 0;
}

/* The callback meets any error when it reads or writes. */
static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct watch *watch = CONTAINER_OF(poll, struct watch, poll);
    watch->ready(watch->user);
}

void watch_for(struct watch *watch, int events)
{
    if (events != watch->events) {
        watch->events = events;
        uv_poll_start(&watch->poll, events, on_ready);
    }
}

static void on_closed(uv_handle_t *poll)
{
    free(CONTAINER_OF((uv_poll_t *)poll, struct watch, poll));
}

void watch_free(struct watch *watch)
{
    if (watch) {
        uv_close((uv_handle_t *)&watch->poll, on_closed);
    }
}
