#include "source/file/changes.h"

#include <stdlib.h>

#include "base/error.h"
#include "io/clock.h"

/* How long a file must have been left alone to be at rest. */
#define QUIET_MILLIS 2000

bool file_is_read(const struct listed_file *file, const struct spans *spans)
{
    const struct span *last = spans_find_name(spans, file->name);
    return last && last->stamp == file->facts.stamp;
}

static void tell_of_subfolder(struct changes *changes)
{
    const struct listing *listing = &changes->listing;
    if (listing->subfolder && !listing->is_pattern && !changes->told_of_subfolder) {
        changes->told_of_subfolder = true;
        log_warning(
            &listing->settings->logger,
            "%s%s is a folder, and is not read: for its files use a pattern, such as '%s*/*'",
            listing->prefix, listing->subfolder, listing->prefix);
    }
}

weir_status changes_list(struct changes *changes, struct spans *spans, size_t current, bool at_rest,
                         weir_error *error)
{
    struct listing *listing = &changes->listing;
    if (!spans_index(spans)) {
        return error_no_memory(error);
    }
    changes->next = 0;
    changes->bytes = 0;
    changes->listed_at = clock_now();
    weir_status status = listing_refresh(listing, error);
    bool open = current < spans->count && spans->items[current]->state == SPAN_OPEN;
    int64_t now = clock_wall_millis();
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const struct listed_file *file = &listing->files[i];
        bool being_read = open && strcmp(file->name, spans->items[current]->name) == 0;
        bool busy = at_rest && llabs(now - file->facts.modified_at) < QUIET_MILLIS;
        if (!being_read && !busy && !file_is_read(file, spans)) {
            changes->bytes += file->facts.size;
            listing->files[kept++] = *file;
        }
    }
    listing->count = kept;
    tell_of_subfolder(changes);
    return status;
}

void changes_pass(struct changes *changes)
{
    changes->bytes -= changes_peek(changes)->facts.size;
    changes->next++;
}
