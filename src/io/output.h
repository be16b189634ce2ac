/* Writing lines to a descriptor that other processes may share. So it stays in blocking mode, and a
 * thread that can be told to give up does the writing. */
#ifndef WEIR_IO_OUTPUT_H
#define WEIR_IO_OUTPUT_H

#include "base/bytes.h"

struct output_fd {
    int fd;
    bool is_file;                       /* a regular one */
    bool (*gives_up)(const void *user); /* asked before each wait; NULL for never */
    const void *user;
};

/* Writes the text from *written on. Returns 0 or an errno, which is ECANCELED if it gave up. */
int output_fd_write(const struct output_fd *output, weir_bytes text, size_t *written);
/* Removes from a file the last bytes that were written, unless others follow them. Half a line at
 * the end of a full file would spoil the first line that is appended later. */
bool output_fd_take_back(const struct output_fd *output, size_t size);

#endif
