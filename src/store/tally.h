/* Counts a consumer's dead letters by their errors and by their keys. */
#ifndef WEIR_STORE_TALLY_H
#define WEIR_STORE_TALLY_H

#include "base/map.h"
#include "store/admin.h"

struct letter_group {
    struct map_entry entry;    /* its key is the letters' key, or what their errors share */
    struct letter_group *next; /* in the order they were found */
    weir_bytes error;          /* of the first that failed itself; empty if all are parked */
    uint64_t count, parked;    /* the first includes the second */
    int64_t oldest, newest;    /* milliseconds since 1970 */
};

/* Past a bound on memory, letters that would start another group are in none. */
struct letter_groups {
    struct map map;
    struct letter_group *first, *last;
};

/* A zeroed one is empty. A parked letter has no error, and a letter may have no key. */
struct letter_tally {
    struct arena arena;
    uint64_t count, parked;
    struct letter_groups errors, keys;
};

/* Reads no body. The tally must be freed whatever this returns. */
weir_status store_tally_letters(struct store *store, const struct letter_choice *choice,
                                struct letter_tally *tally, weir_error *error);
void letter_tally_free(struct letter_tally *tally);

#endif
