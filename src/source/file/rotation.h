/* Finds the files that a followed path has named before.
 *
 * They are looked for beside the path, and beside each file that it leads to through links. Both
 * functions return 0 or an errno, which is EAGAIN if a rotation came in between. */
#ifndef WEIR_SOURCE_FILE_ROTATION_H
#define WEIR_SOURCE_FILE_ROTATION_H

#include "port/message.h"
#include "source/file/decoder.h"
#include "source/file/successors.h"

/* Opens the file that `place` is from or, with `copies`, one that has its lines. `*fd` is -1 if
 * there is none. The files that were rotated after it become its successors. */
int rotation_find(const char *path, const struct decoder_options *options,
                  const struct position *place, bool copies, int *fd,
                  struct successors *successors);

/* If the path names a new file, adds it to the successors of `fd`, after any that the path has
 * named unseen. Those that find no room are added by a later call. */
int rotation_watch(const char *path, int fd, struct successors *successors);

#endif
