/* What becomes of a message that cannot be delivered, and of the later messages of its key.
 *
 * It keeps no list of the keys that have dead letters, which could grow without bound, and would go
 * stale beside `weir dead retry`. Instead the store looks up the keys of each page, a new dead
 * letter blocks the entries that are already here, and a blocked entry is parked in the store only
 * if the store still has a dead letter ahead of it. */
#ifndef WEIR_CORE_DEADLETTER_DEADLETTER_H
#define WEIR_CORE_DEADLETTER_DEADLETTER_H

#include "core/tracker/tracker.h"

struct deadletter_config {
    enum dead_letter_policy policy;
    bool keeps_order; /* a key's later messages are parked behind its dead letter */
    bool marks_seen;  /* as record.seen */
};

struct deadletter;

/* NULL without memory. */
struct deadletter *deadletter_new(struct tracker_context context, struct deadletter_config config);
void deadletter_free(struct deadletter *deadletter);

/* Gives up on an active entry, as the policy says. */
void deadletter_give_up(struct deadletter *deadletter, struct entry *entry);

/* Makes a new entry wait for deadletter_look_up, if its key may have a dead letter. */
void deadletter_admit(struct deadletter *deadletter, struct entry *entry);
/* Asks the store about the page's entries that wait for that. */
void deadletter_look_up(struct deadletter *deadletter, struct page *page);

/* Gives up on the failed entries that are next in their queues. */
void deadletter_turn(struct deadletter *deadletter);
/* Writes the segment's dead letters. Call it before the tracker's segment_turn, so that they go
 * ahead of a position. */
void deadletter_segment_turn(struct deadletter *deadletter, struct segment *segment);

#endif
