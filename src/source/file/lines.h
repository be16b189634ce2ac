/* Cuts what a descriptor gives into lines, in bounded memory. */
#ifndef WEIR_SOURCE_FILE_LINES_H
#define WEIR_SOURCE_FILE_LINES_H

#include "base/buffer.h"

/* So much of every line is kept, however long it is. Part of the stored format. */
#define LINE_HEAD (64 * KIB)

struct line {
    weir_bytes text;     /* without BOM, CR and LF; only the head of one that is too long */
    uint64_t size;       /* of the whole text */
    uint64_t start, end; /* the offsets of the text, and of the next line */
    bool has_feed;
};

/* Zero it, and set the first three. It does not own the descriptor. */
struct lines {
    int fd;
    bool piped;             /* it can be read only once, and may keep a reader waiting */
    uint64_t max_line_size; /* the longest line to keep whole */

    bool drained; /* the last read met the end */
    bool in_hole; /* among the NULs that a writer leaves when its file is truncated under it */
    struct buffer buffer;
    size_t taken;     /* of the buffer, by lines that are done with */
    size_t searched;  /* from there, with no line feed */
    uint64_t dropped; /* from the middle of the next line */
    uint64_t offset;  /* of the next line */
    uint64_t read_to;
    char tail[256]; /* what came just before read_to */
    size_t tail_size;
};

/* Forgets what it has read. For a pipe the offset must be 0. */
void lines_seek(struct lines *lines, uint64_t offset);

/* Reads once, after waiting up to `wait` for a pipe. WEIR_TIMEOUT if the pipe stayed silent, and
 * WEIR_CLOSED if the file no longer holds what was read from it. Any other failure leaves errno. */
weir_status lines_fill(struct lines *lines, weir_duration wait);

/* What has been read and not yet passed. */
weir_bytes lines_pending(const struct lines *lines);

/* The next line, if all of it has been read; `last` lets it lack its line feed. It stays the next
 * one, and its text stays valid, until lines_pass. */
bool lines_peek(struct lines *lines, bool last, struct line *line);
void lines_pass(struct lines *lines, const struct line *line);

void lines_free(struct lines *lines);

static inline bool line_is_blank(const struct line *line)
{
    if (line->text.size > 0 && line->text.data[0] > ' ') {
        return false;
    }
    return line->text.size == line->size && bytes_trim(line->text).size == 0;
}

#endif
