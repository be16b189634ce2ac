/* The files of a listing that are new, or have changed since their last span: a queue, by name. */
#ifndef WEIR_SOURCE_FILE_CHANGES_H
#define WEIR_SOURCE_FILE_CHANGES_H

#include "source/file/listing.h"
#include "source/file/spans.h"

/* Zero it, and open its listing. */
struct changes {
    struct listing listing;
    size_t next;
    uint64_t bytes; /* of the files from there on */
    weir_time listed_at;
    bool told_of_subfolder;
};

/* Lists them afresh. `current` is the index of the span that is being read. With `at_rest`, a file
 * that may still be being written is left for a later time. */
weir_status changes_list(struct changes *changes, struct spans *spans, size_t current, bool at_rest,
                         weir_error *error);

/* The first, or NULL. */
static inline const struct listed_file *changes_peek(const struct changes *changes)
{
    return changes->next < changes->listing.count ? &changes->listing.files[changes->next] : NULL;
}

void changes_pass(struct changes *changes);

/* Whether a span ends where the file does. The spans must be indexed. */
bool file_is_read(const struct listed_file *file, const struct spans *spans);

#endif
