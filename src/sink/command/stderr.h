/* Passes commands' standard error on to this process's own, and keeps the end of each to explain a
 * failure. While nothing reads ours, the text is dropped and counted. Loop thread only. */
#ifndef WEIR_SINK_COMMAND_STDERR_H
#define WEIR_SINK_COMMAND_STDERR_H

#include "base/log.h"
#include "io/loop.h"

struct stderr_relay {
    struct loop *loop;
    const struct logger *logger;
    bool to_file; /* which never waits for a reader */
    struct list pipes;
    struct stderr_write *last_write; /* which may be blocked; or NULL */
    uint64_t dropped;                /* bytes, since the log last heard of it */
};

/* One command's. */
struct stderr_pipe;

void stderr_relay_open(struct stderr_relay *relay, struct loop *loop, const struct logger *logger);
/* Every pipe must have been released. */
void stderr_relay_close(struct stderr_relay *relay);

/* The caller closes *write_end. Returns 0 or an errno. */
int stderr_pipe_open(struct stderr_pipe **pipe, struct stderr_relay *relay, int *write_end);
/* Passes on all that has been written so far. */
void stderr_pipe_flush(struct stderr_pipe *pipe);
/* The last lines that were passed on since stderr_pipe_forget. */
weir_bytes stderr_pipe_tail(const struct stderr_pipe *pipe);
void stderr_pipe_forget(struct stderr_pipe *pipe);
/* It stays open while anything that the command left behind can write to it. */
void stderr_pipe_release(struct stderr_pipe *pipe);

#endif
