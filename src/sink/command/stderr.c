#include "sink/command/stderr.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/bytes.h"
#include "io/thread.h"
#include "io/watch.h"

#define TAIL_SIZE 400
#define WRITE_TIMEOUT WEIR_SECONDS(1)

struct stderr_pipe {
    struct link link;
    struct stderr_relay *relay;
    int fd;
    struct fd_watch *watch;
    bool released;
    char tail[TAIL_SIZE];
    size_t tail_size;
};

/* Standard error is shared with other processes, so it stays in blocking mode, and a write that
 * may wait has a thread that can be left behind. */
struct stderr_write {
    atomic_uint references; /* the relay's, and the thread's until it is done */
    size_t size;
    char text[];
};

static void write_all(weir_bytes text)
{
    for (size_t written = 0; written < text.size;) {
        ssize_t size = write(STDERR_FILENO, text.data + written, text.size - written);
        if (size >= 0) {
            written += (size_t)size;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return;
        }
    }
}

static void unref_write(struct stderr_write *pending)
{
    if (pending && atomic_fetch_sub(&pending->references, 1) == 1) {
        free(pending);
    }
}

static void *write_on_thread(void *argument)
{
    struct stderr_write *pending = argument;
    write_all((weir_bytes){pending->text, pending->size});
    unref_write(pending);
    return NULL;
}

/* Returns what is left, which is all for a terminal, and for a pipe before Linux 6.4. */
static weir_bytes write_without_waiting(weir_bytes text)
{
    struct iovec piece = {.iov_base = (void *)text.data, .iov_len = text.size};
    ssize_t size = pwritev2(STDERR_FILENO, &piece, 1, -1, RWF_NOWAIT);
    return size > 0 ? (weir_bytes){text.data + size, text.size - (size_t)size} : text;
}

/* False if an earlier write is still blocked, or there is no memory or thread. */
static bool try_write(struct stderr_relay *relay, weir_bytes text)
{
    if (relay->last_write && atomic_load(&relay->last_write->references) > 1) {
        return false;
    }
    text = write_without_waiting(text);
    if (text.size == 0) {
        return true;
    }
    struct stderr_write *pending = malloc(sizeof *pending + text.size);
    if (!pending) {
        return false;
    }
    atomic_init(&pending->references, 2);
    pending->size = text.size;
    memcpy(pending->text, text.data, text.size);
    if (!thread_try(write_on_thread, pending, WRITE_TIMEOUT)) {
        free(pending);
        return false;
    }
    unref_write(relay->last_write);
    relay->last_write = pending;
    return true;
}

static void report_dropped(struct stderr_relay *relay)
{
    if (relay->dropped > 0) {
        log_warning(relay->logger,
                    "dropped %llu bytes that commands wrote while standard error was not read",
                    (unsigned long long)relay->dropped);
        relay->dropped = 0;
    }
}

static void pass_on(struct stderr_relay *relay, weir_bytes text)
{
    if (relay->to_file) {
        write_all(text);
    } else if (try_write(relay, text)) {
        report_dropped(relay);
    } else {
        relay->dropped += text.size;
    }
}

static void add_to_tail(struct stderr_pipe *pipe, weir_bytes text)
{
    size_t added = MIN(text.size, TAIL_SIZE);
    size_t kept = MIN(pipe->tail_size, TAIL_SIZE - added);
    memmove(pipe->tail, pipe->tail + pipe->tail_size - kept, kept);
    memcpy(pipe->tail + kept, text.data + text.size - added, added);
    pipe->tail_size = kept + added;
}

/* Returns what read does. */
static ssize_t relay_once(struct stderr_pipe *pipe)
{
    char data[PIPE_BUF];
    ssize_t size = read(pipe->fd, data, sizeof data);
    if (size > 0) {
        weir_bytes text = {data, (size_t)size};
        add_to_tail(pipe, text);
        pass_on(pipe->relay, text);
    }
    return size;
}

static void free_pipe(struct stderr_pipe *pipe)
{
    list_remove(&pipe->link);
    watch_free(pipe->watch);
    close(pipe->fd);
    free(pipe);
}

static void on_readable(void *user)
{
    struct stderr_pipe *pipe = user;
    if (relay_once(pipe) != 0) {
        return;
    }
    if (pipe->released) {
        free_pipe(pipe);
    } else {
        watch_for(pipe->watch, 0);
    }
}

void stderr_relay_open(struct stderr_relay *relay, struct loop *loop, const struct logger *logger)
{
    struct stat file;
    bool to_file = fstat(STDERR_FILENO, &file) == 0 && S_ISREG(file.st_mode);
    *relay = (struct stderr_relay){.loop = loop, .logger = logger, .to_file = to_file};
}

void stderr_relay_close(struct stderr_relay *relay)
{
    LIST_EACH (pipe, &relay->pipes, struct stderr_pipe, link) {
        assert(pipe->released);
        stderr_pipe_flush(pipe);
        free_pipe(pipe);
    }
    unref_write(relay->last_write);
    report_dropped(relay);
}

int stderr_pipe_open(struct stderr_pipe **pipe, struct stderr_relay *relay, int *write_end)
{
    struct stderr_pipe *made = malloc(sizeof *made);
    if (!made) {
        return ENOMEM;
    }
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        free(made);
        return errno;
    }
    *made = (struct stderr_pipe){.relay = relay, .fd = ends[0]};
    int code = watch_new(&made->watch, relay->loop, made->fd, on_readable, made);
    if (code != 0) {
        close(ends[1]);
        free_pipe(made);
        return code;
    }
    watch_for(made->watch, UV_READABLE);
    list_append(&relay->pipes, &made->link);
    *pipe = made;
    *write_end = ends[1];
    return 0;
}

/* Only what is there now, since a writer may never stop. */
void stderr_pipe_flush(struct stderr_pipe *pipe)
{
    int waiting = 0;
    ioctl(pipe->fd, FIONREAD, &waiting);
    for (int taken = 0; taken < waiting; taken += PIPE_BUF) {
        relay_once(pipe);
    }
}

weir_bytes stderr_pipe_tail(const struct stderr_pipe *pipe)
{
    weir_bytes tail = bytes_trim((weir_bytes){pipe->tail, pipe->tail_size});
    if (pipe->tail_size == TAIL_SIZE && memchr(tail.data, '\n', tail.size)) {
        bytes_cut(&tail, '\n'); /* the first line has lost its start */
    }
    return tail;
}

void stderr_pipe_forget(struct stderr_pipe *pipe)
{
    pipe->tail_size = 0;
}

void stderr_pipe_release(struct stderr_pipe *pipe)
{
    pipe->released = true;
    watch_for(pipe->watch, UV_READABLE);
    on_readable(pipe);
}
