/* How much of a file is left, to judge by the part that has been read. It is exact once the rest is
 * in the reader's buffer. */
#ifndef WEIR_SOURCE_FILE_ESTIMATE_H
#define WEIR_SOURCE_FILE_ESTIMATE_H

#include "source/file/reader.h"

struct estimate {
    int64_t at;          /* from where it counts */
    double lines;        /* after that, as positions count them */
    double messages;     /* in those lines */
    int64_t modified_at; /* of the file, in milliseconds since 1970; or 0 */
    double density;      /* messages to a line, in general */
};

/* The reader must be placed in a regular file. It includes the files that rotation has added. */
struct estimate estimate_file(const struct file_reader *reader);

static inline int64_t estimate_end(struct estimate estimate)
{
    return estimate.at + (int64_t)(estimate.lines + 0.5);
}

/* The messages after another `at`. */
int64_t estimate_messages_after(struct estimate estimate, int64_t at);

#endif
