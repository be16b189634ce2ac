/* A file of lines that one process at a time appends to, and that never loses text that it held.
 * If its path comes to name another file or none, as by rotation, it goes on there. All of these
 * block, and one thread at a time may call them. */
#ifndef WEIR_IO_APPEND_FILE_H
#define WEIR_IO_APPEND_FILE_H

#include "base/bytes.h"

struct append_file {
    const char *path;
    int fd; /* -1 until it is opened */
};

/* Makes the file if need be, and locks it. */
weir_status append_file_open(struct append_file *file, weir_error *error);
/* Ends its last line if that is open, and says where the next will begin. */
weir_status append_file_prepare(struct append_file *file, int64_t *end, weir_error *error);
/* Makes sure that it holds these whole lines, on disk. They were meant to begin at `offset`, and
 * an earlier try may have written any part of them. */
weir_status append_file_complete(struct append_file *file, int64_t offset, weir_bytes lines,
                                 weir_error *error);
void append_file_close(struct append_file *file);

#endif
