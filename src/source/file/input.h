/* The bytes of a file or a pipe, as they are. */
#ifndef WEIR_SOURCE_FILE_INPUT_H
#define WEIR_SOURCE_FILE_INPUT_H

#include <stdatomic.h>

#include "base/buffer.h"

/* What one read brings at most, and about what each stage after it makes at a time. */
#define READ_SIZE (128 * KIB)

/* Zero it, and set the first three. It does not own the descriptor. */
struct input {
    int fd;
    bool piped;                   /* it can be read only once, and may keep a reader waiting */
    const atomic_bool *cancelled; /* makes every read fail; may be NULL */

    bool drained;    /* the last read met the end */
    uint64_t offset; /* of the next read */
    char tail[256];  /* what came just before that */
    size_t tail_size;
};

/* For a pipe the offset must be 0. */
void input_seek(struct input *input, uint64_t offset);

/* Appends one read, after waiting up to `wait` for a pipe. WEIR_TIMEOUT if the pipe stayed silent,
 * and WEIR_CLOSED if the file no longer holds what was read from it. Any other failure leaves
 * errno. */
weir_status input_read(struct input *input, weir_duration wait, struct buffer *out);

#endif
