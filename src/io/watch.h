/* A descriptor that the loop waits on. Unlike a uv_poll_t, it can be freed at once, even from its
 * own callback. Loop thread only. */
#ifndef WEIR_IO_WATCH_H
#define WEIR_IO_WATCH_H

#include "io/loop.h"

struct fd_watch;

/* Makes the descriptor non-blocking, and borrows it until watch_free. Returns 0 or an errno. */
int watch_new(struct fd_watch **watch, struct loop *loop, int fd, void (*ready)(void *user),
              void *user);
/* UV_READABLE, UV_WRITABLE, or 0 for nothing, as at the start. */
void watch_for(struct fd_watch *watch, int events);
/* Takes NULL. */
void watch_free(struct fd_watch *watch);

#endif
