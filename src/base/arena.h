/* Memory that is taken piece by piece and freed all at once. A zeroed arena is empty. */
#ifndef WEIR_BASE_ARENA_H
#define WEIR_BASE_ARENA_H

#include "base/bytes.h"

struct arena {
    struct arena_block *blocks;
    char *next;
    size_t left;
    size_t size; /* all that it has allocated */
};

/* Each returns NULL, or bytes whose data is NULL, without memory. */

/* Aligned to 8 bytes, and not cleared. */
void *arena_take(struct arena *arena, size_t size);
void *arena_take_zeroed(struct arena *arena, size_t size);
/* Copies are followed by a NUL. */
weir_bytes arena_copy(struct arena *arena, weir_bytes bytes);
weir_bytes arena_format(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);

/* Makes the next `size` bytes come from one allocation. */
bool arena_expect(struct arena *arena, size_t size);
void arena_free(struct arena *arena);

#endif
