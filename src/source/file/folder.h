/* Reads the files of a folder or a pattern as one log, and remembers each by itself. It blocks, and
 * one thread at a time may use it. */
#ifndef WEIR_SOURCE_FILE_FOLDER_H
#define WEIR_SOURCE_FILE_FOLDER_H

#include "source/file/changes.h"
#include "source/file/estimate.h"

struct folder {
    const struct adapter_context *context;
    const struct source *source; /* for its journal */
    const atomic_bool *cancelled;
    struct spans spans;

    bool placed;           /* what follows is true of `given` */
    struct position given; /* where the last fetch ended */
    size_t current;        /* the span that is being read, or is next; the count if it is new */
    bool reading;
    struct file_reader reader;
    struct buffer path; /* of the reader's file */
    uint64_t stamp;     /* of that, from before it was read */

    struct changes changes;
    bool relists; /* a message has come since the last listing, so files may have too */

    uint64_t seen_lines, seen_bytes; /* of the files that this run has finished */
};

/* The folder must be closed whatever this returns. */
weir_status folder_open(struct folder *folder, const struct adapter_context *context,
                        const struct source *source, const char *path, const atomic_bool *cancelled,
                        weir_error *error);
/* Fills in the results, or the job's error. Its `size` is an estimate of the last `at`. */
enum outcome folder_fetch(struct folder *folder, struct fetch *fetch);
/* As source_ops.locate. */
weir_status folder_locate(struct folder *folder, const char *target, const struct position *current,
                          struct position *found, weir_error *error);
/* What is left of all the files. If nothing has been fetched, it goes to `done` first. */
weir_status folder_estimate(struct folder *folder, const struct position *done,
                            struct estimate *estimate, weir_error *error);
void folder_close(struct folder *folder);

#endif
