/* Telling a kind of file by its first bytes. */
#ifndef WEIR_SOURCE_FILE_SIGNATURE_H
#define WEIR_SOURCE_FILE_SIGNATURE_H

#include "base/bytes.h"

/* A list of them ends with one that has no meaning. */
struct signature {
    weir_bytes start; /* a ? stands for any byte */
    const char *meaning;
};

/* clang-format off */
#define SIGNATURE(start, meaning) {{start, sizeof(start) - 1}, meaning}
/* clang-format on */

/* Finds the meaning of the first that the head starts with, or NULL. False if the head is empty, or
 * is too short to tell and not `whole`. */
bool signature_find(const struct signature *list, weir_bytes head, bool whole,
                    const char **meaning);

#endif
