/* The process's environment, small files and descriptors. */
#ifndef WEIR_IO_SYSTEM_H
#define WEIR_IO_SYSTEM_H

#include "base/buffer.h"

/* NULL if it is unset or empty. */
const char *system_variable(const char *name);

/* Fills an empty buffer. WEIR_INVALID only for a file of more than `max_size` bytes. */
weir_status system_read_file(const char *path, size_t max_size, struct buffer *text,
                             weir_error *error);

/* Closes it unless it is -1, and makes it -1. */
void system_close(int *fd);

#endif
