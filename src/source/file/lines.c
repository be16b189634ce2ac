#include "source/file/lines.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "base/text.h"

#define READ_SIZE (128 * KIB)
#define BOM_AND_CR 4

void lines_seek(struct lines *lines, uint64_t offset)
{
    buffer_clear(&lines->buffer);
    *lines = (struct lines){.fd = lines->fd,
                            .piped = lines->piped,
                            .max_line_size = lines->max_line_size,
                            .buffer = lines->buffer,
                            .offset = offset,
                            .read_to = offset};
}

weir_bytes lines_pending(const struct lines *lines)
{
    weir_bytes all = buffer_bytes(&lines->buffer);
    return (weir_bytes){all.data + lines->taken, all.size - lines->taken};
}

/* Of a line that is already too long, keeps the head and the last byte, which may be its CR. */
static void make_room(struct lines *lines)
{
    struct buffer *buffer = &lines->buffer;
    buffer_consume(buffer, lines->taken);
    lines->taken = 0;
    size_t kept = LINE_HEAD + BOM_AND_CR;
    if (lines->searched == buffer->size && buffer->size > kept &&
        lines->dropped + buffer->size - BOM_AND_CR > lines->max_line_size) {
        buffer->data[kept - 1] = buffer->data[buffer->size - 1];
        lines->dropped += buffer->size - kept;
        buffer->size = lines->searched = kept;
    }
}

static weir_status read_pipe(struct lines *lines, char *room, weir_duration wait, ssize_t *size)
{
    struct pollfd readable = {.fd = lines->fd, .events = POLLIN};
    int ready = poll(&readable, 1, (int)(wait / WEIR_MILLIS(1)));
    if (ready == 0) {
        return WEIR_TIMEOUT;
    }
    *size = ready > 0 ? read(lines->fd, room, READ_SIZE) : -1;
    if (*size < 0) {
        return errno == EAGAIN || errno == EINTR ? WEIR_TIMEOUT : WEIR_IO;
    }
    return WEIR_OK;
}

/* A file may be truncated and grow past our offset between two reads, so its size proves nothing.
 * Looking at the old tail after the read shows that the new bytes follow it. */
static weir_status read_file(struct lines *lines, char *room, ssize_t *size)
{
    char tail[sizeof lines->tail];
    off_t at = (off_t)lines->read_to;
    *size = pread(lines->fd, room, READ_SIZE, at);
    ssize_t tail_size =
        *size < 0 ? -1 : pread(lines->fd, tail, lines->tail_size, at - (off_t)lines->tail_size);
    if (tail_size < 0) {
        return WEIR_IO;
    }
    if (!bytes_equal((weir_bytes){tail, (size_t)tail_size},
                     (weir_bytes){lines->tail, lines->tail_size})) {
        return WEIR_CLOSED;
    }
    size_t fresh = MIN((size_t)*size, sizeof tail);
    size_t old = MIN(lines->tail_size, sizeof tail - fresh);
    memcpy(lines->tail, tail + lines->tail_size - old, old);
    memcpy(lines->tail + old, room + *size - fresh, fresh);
    lines->tail_size = old + fresh;
    return WEIR_OK;
}

weir_status lines_fill(struct lines *lines, weir_duration wait)
{
    make_room(lines);
    char *room = buffer_reserve(&lines->buffer, READ_SIZE);
    if (!room) {
        lines->buffer.failed = false;
        errno = ENOMEM;
        return WEIR_NO_MEMORY;
    }
    ssize_t size = 0;
    weir_status status =
        lines->piped ? read_pipe(lines, room, wait, &size) : read_file(lines, room, &size);
    if (status == WEIR_OK) {
        bool starts_with_nuls = lines->read_to == 0 && size > 1 && !room[0] && !room[1];
        if (starts_with_nuls && !lines->piped) {
            lines->in_hole = true;
        }
        lines->drained = size == 0;
        lines->read_to += (uint64_t)size;
        buffer_advance(&lines->buffer, (size_t)size);
    }
    return status;
}

static void pass_hole(struct lines *lines)
{
    for (; lines->in_hole && lines->taken < lines->buffer.size; lines->taken++, lines->offset++) {
        if (lines->buffer.data[lines->taken] != '\0') {
            lines->in_hole = false;
            return;
        }
    }
}

bool lines_peek(struct lines *lines, bool last, struct line *line)
{
    pass_hole(lines);
    weir_bytes raw = lines_pending(lines);
    const char *feed = memchr(raw.data + lines->searched, '\n', raw.size - lines->searched);
    raw.size = lines->searched = feed ? (size_t)(feed - raw.data) : raw.size;
    if (!feed && (!last || raw.size == 0)) {
        return false;
    }
    line->text = text_without_bom(raw); /* on any line, as files get joined */
    line->start = lines->offset + raw.size - line->text.size;
    line->has_feed = feed != NULL;
    line->end = lines->offset + lines->dropped + raw.size + (feed ? 1 : 0);
    if (line->text.size > 0 && line->text.data[line->text.size - 1] == '\r') {
        line->text.size--;
    }
    line->size = line->text.size + lines->dropped;
    if (line->size > lines->max_line_size) {
        line->text.size = MIN(line->text.size, LINE_HEAD);
    }
    return true;
}

void lines_pass(struct lines *lines, const struct line *line)
{
    assert(line->end >= lines->offset + lines->dropped);
    lines->taken += (size_t)(line->end - lines->offset - lines->dropped);
    assert(lines->taken <= lines->buffer.size);
    lines->offset = line->end;
    lines->searched = 0;
    lines->dropped = 0;
}

void lines_free(struct lines *lines)
{
    buffer_free(&lines->buffer);
}
