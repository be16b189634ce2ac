/* The files that a followed path has named since the one that is being read, oldest first. They are
 * held open, so that a reader who is several rotations behind misses none. */
#ifndef WEIR_SOURCE_FILE_SUCCESSORS_H
#define WEIR_SOURCE_FILE_SUCCESSORS_H

#include <stdbool.h>
#include <stddef.h>

#define MAX_SUCCESSORS 64

/* Zeroed, it is empty. */
struct successors {
    int fds[MAX_SUCCESSORS];
    size_t count;
};

/* Takes over the descriptor. There must be room. */
void successors_add(struct successors *successors, int fd);
/* Whether the writer has moved on to one of them. */
bool successors_begun(const struct successors *successors);
/* The oldest, which the caller now owns. */
int successors_shift(struct successors *successors);
void successors_close(struct successors *successors);

#endif
