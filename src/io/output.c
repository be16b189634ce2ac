#include "io/output.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#define POLL_MILLIS 50 /* between looks at whether to give up */

/* A writable pipe takes PIPE_BUF bytes without blocking, and keeps them together. */
static size_t next_piece(const struct output_fd *output, const char *text, size_t left)
{
    if (output->is_file || left <= PIPE_BUF) {
        return left;
    }
    const char *feed = memrchr(text, '\n', PIPE_BUF);
    return feed ? (size_t)(feed - text) + 1 : PIPE_BUF;
}

int output_fd_write(const struct output_fd *output, weir_bytes text, size_t *written)
{
    while (*written < text.size) {
        if (output->gives_up && output->gives_up(output->user)) {
            return ECANCELED;
        }
        struct pollfd writable = {.fd = output->fd, .events = POLLOUT};
        if (!output->is_file && poll(&writable, 1, POLL_MILLIS) <= 0) {
            continue;
        }
        const char *rest = text.data + *written;
        ssize_t size = write(output->fd, rest, next_piece(output, rest, text.size - *written));
        if (size < 0 && errno != EAGAIN && errno != EINTR) {
            return errno;
        }
        *written += (size_t)MAX(size, 0);
    }
    return 0;
}

bool output_fd_take_back(const struct output_fd *output, size_t size)
{
    struct stat file;
    off_t end = lseek(output->fd, 0, SEEK_CUR);
    return output->is_file && fstat(output->fd, &file) == 0 && file.st_size == end &&
           ftruncate(output->fd, end - (off_t)size) == 0 &&
           lseek(output->fd, -(off_t)size, SEEK_CUR) >= 0;
}
