#include "source/file/input.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

void input_seek(struct input *input, uint64_t offset)
{
    input->drained = false;
    input->offset = offset;
    input->tail_size = 0;
}

static weir_status read_pipe(struct input *input, char *room, weir_duration wait, ssize_t *size)
{
    struct pollfd readable = {.fd = input->fd, .events = POLLIN};
    int ready = poll(&readable, 1, (int)(wait / WEIR_MILLIS(1)));
    if (ready == 0) {
        return WEIR_TIMEOUT;
    }
    *size = ready > 0 ? read(input->fd, room, READ_SIZE) : -1;
    if (*size < 0) {
        return errno == EAGAIN || errno == EINTR ? WEIR_TIMEOUT : WEIR_IO;
    }
    return WEIR_OK;
}

/* A file may be truncated and grow past our offset between two reads, so its size proves nothing.
 * Looking at the old tail after the read shows that the new bytes follow it. */
static weir_status read_file(struct input *input, char *room, ssize_t *size)
{
    char tail[sizeof input->tail];
    off_t at = (off_t)input->offset;
    *size = pread(input->fd, room, READ_SIZE, at);
    ssize_t tail_size =
        *size < 0 ? -1 : pread(input->fd, tail, input->tail_size, at - (off_t)input->tail_size);
    if (tail_size < 0) {
        return WEIR_IO;
    }
    if (!bytes_equal((weir_bytes){tail, (size_t)tail_size},
                     (weir_bytes){input->tail, input->tail_size})) {
        return WEIR_CLOSED;
    }
    size_t fresh = MIN((size_t)*size, sizeof tail);
    size_t old = MIN(input->tail_size, sizeof tail - fresh);
    memcpy(input->tail, tail + input->tail_size - old, old);
    memcpy(input->tail + old, room + *size - fresh, fresh);
    input->tail_size = old + fresh;
    return WEIR_OK;
}

weir_status input_read(struct input *input, weir_duration wait, struct buffer *out)
{
    if (input->cancelled && atomic_load(input->cancelled)) {
        errno = ECANCELED;
        return WEIR_IO;
    }
    char *room = buffer_reserve(out, READ_SIZE);
    if (!room) {
        out->failed = false;
        errno = ENOMEM;
        return WEIR_NO_MEMORY;
    }
    ssize_t size = 0;
    weir_status status =
        input->piped ? read_pipe(input, room, wait, &size) : read_file(input, room, &size);
    if (status == WEIR_OK) {
        input->drained = size == 0;
        input->offset += (uint64_t)size;
        buffer_advance(out, (size_t)size);
    }
    return status;
}
