/* Writing to the standard streams, whose readers may leave or stall. */
#ifndef WEIR_CLI_OUTPUT_H
#define WEIR_CLI_OUTPUT_H

#include <stdbool.h>
#include <stddef.h>

#define MAX_OUTPUT_SIZE 65536

/* Why standard output failed, or 0. Call it straight after printing: stdio does not keep errno. */
int output_error(void);

/* Writes up to MAX_OUTPUT_SIZE bytes, and waits a second at most for a reader to take them. After
 * that they are written when they can be, and the output is blocked until then. False if it was
 * blocked already, and these were dropped. One thread at a time. */
bool output_write(int fd, const char *data, size_t size);
/* Any thread. */
bool output_is_blocked(void);

#endif
