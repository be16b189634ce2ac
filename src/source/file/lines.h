/* Cuts an input into lines, once it is decoded, in bounded memory. */
#ifndef WEIR_SOURCE_FILE_LINES_H
#define WEIR_SOURCE_FILE_LINES_H

#include "source/file/decoder.h"

/* So much of every line is kept, however long it is. Part of the stored format. */
#define LINE_HEAD (64 * KIB)

struct line {
    weir_bytes text;     /* without BOM, CR and LF; only the head of one that is too long */
    uint64_t size;       /* of the whole text */
    uint64_t start, end; /* the offsets of the text, and of the next line */
    bool has_feed;
};

/* Zero it, and set up the first three. Its offsets are those of the decoded text. */
struct lines {
    struct input input;
    struct decoder decoder;
    uint64_t max_line_size; /* the longest line to keep whole */

    bool drained; /* the last read met the end */
    bool in_hole; /* among the NULs that a writer leaves when its file is truncated under it */
    struct buffer buffer;
    size_t taken;     /* of the buffer, by lines that are done with */
    size_t searched;  /* from there, with no line feed */
    uint64_t dropped; /* from the middle of the next line */
    uint64_t offset;  /* of the next line */
};

/* Forgets what it has read. The offset must be 0, unless it is a file that needs no decoding. */
void lines_seek(struct lines *lines, uint64_t offset);

/* Reads once, as decoder_read does. */
weir_status lines_fill(struct lines *lines, weir_duration wait);
/* Takes the input to be in that format. No line may have been peeked yet. */
void lines_convert(struct lines *lines, enum format format);
/* Says that a drained input will not grow. That may leave more to read. */
void lines_conclude(struct lines *lines);
/* The size of all the text that it has read. */
uint64_t lines_made(const struct lines *lines);
/* Where the last line will end, to judge by what has been read of an input of that size. */
uint64_t lines_expected_size(const struct lines *lines, uint64_t input_size);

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
