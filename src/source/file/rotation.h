/* What becomes of a followed file when it is rotated. */
#ifndef WEIR_SOURCE_FILE_ROTATION_H
#define WEIR_SOURCE_FILE_ROTATION_H

#include "port/message.h"

#define MOST_SUCCESSORS 64

/* The files that the path has named since the one that is being read, oldest first. They are held
 * open, so that a reader who is several rotations behind misses none. Zeroed, it is empty. */
struct successors {
    int fds[MOST_SUCCESSORS];
    size_t count;
};

/* Notes the file that the path names now, if it is a new one. `fd` is the one being read. */
void successors_watch(struct successors *successors, const char *path, int fd);
/* Whether the writer has moved on to one of them. */
bool successors_begun(const struct successors *successors);
/* The oldest, which the caller now owns. */
int successors_shift(struct successors *successors);
void successors_close(struct successors *successors);

/* Looks beside `path` for the file that `place` is from or, with `copies`, one that has its lines,
 * under a name such as rotation gives: app.log.1, app.log-20300101, app-1.log. `*fd` is -1 if there
 * is none. The files that were rotated after it become its successors. False, with errno, if one of
 * those cannot be opened, or the search ran out of memory or descriptors. */
bool rotation_find(const char *path, const struct position *place, bool copies, int *fd,
                   struct successors *successors);

#endif
