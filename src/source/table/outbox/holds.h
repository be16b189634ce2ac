/* The rows that a listing must pass over: those that the engine has, and those that it has nacked
 * with a delay, with the rest of their keys. Also the keys that are stalled. A zeroed one is empty.
 */
#ifndef WEIR_SOURCE_TABLE_OUTBOX_HOLDS_H
#define WEIR_SOURCE_TABLE_OUTBOX_HOLDS_H

#include "base/list.h"
#include "base/map.h"

struct holds {
    struct map rows, keys, stalled_keys;
    struct list all;
    weir_time swept_at;
};

bool holds_hide(const struct holds *holds, weir_bytes locator, uint64_t key_hash, weir_time now);
/* Returns how often the row has been held, this time included; 0 without memory. */
uint32_t holds_add(struct holds *holds, weir_bytes locator, uint64_t key_hash);
void holds_remove(struct holds *holds, weir_bytes locator);
/* Holds the row, or all of its key, only until then. */
void holds_delay(struct holds *holds, weir_bytes locator, bool whole_key, weir_time until);
/* Notes that the rows of this row's key are moving to the store. It is only a hint. */
void holds_note_stall(struct holds *holds, weir_bytes locator, weir_time until);
bool holds_is_stalled(const struct holds *holds, uint64_t key_hash, weir_time now);
/* Forgets the delays that ended long ago. */
void holds_sweep(struct holds *holds, weir_time now);
void holds_free(struct holds *holds);

#endif
