/* Where ${VARIABLES} were expanded in the options. Their values are never read as templates, and
 * are taken for secrets. */
#ifndef WEIR_BASE_VARIABLES_H
#define WEIR_BASE_VARIABLES_H

#include "base/bytes.h"

struct variables {
    weir_bytes *values; /* each points into its option's text */
    size_t count;
};

/* Whether any of those very bytes came from a variable. Takes NULL. */
static inline bool variables_overlap(const struct variables *variables, weir_bytes text)
{
    uintptr_t start = (uintptr_t)text.data;
    for (size_t i = 0; variables && i < variables->count; i++) {
        uintptr_t value = (uintptr_t)variables->values[i].data;
        if (value < start + text.size && start < value + variables->values[i].size) {
            return true;
        }
    }
    return false;
}

#endif
