/* Puts messages in the store: those that cannot be delivered, those that must wait long, and the
 * later messages of their keys.
 *
 * It keeps no list of the keys that have messages there, which could grow without bound, and would
 * go stale beside other processes. Instead the store looks up the keys of each page, storing a
 * message sends its key's entries after it, and such an entry is stored only if the store still has
 * something ahead of it. */
#ifndef WEIR_CORE_DEADLETTER_DEADLETTER_H
#define WEIR_CORE_DEADLETTER_DEADLETTER_H

#include "core/tracker/tracker.h"

struct deadletter_config {
    enum dead_letter_policy policy;
    bool keeps_order; /* a key's later messages are stored behind its first */
    bool marks_seen;  /* as store_write.seen */
    bool spills;      /* messages may wait in the store */
};

struct deadletter;

/* NULL without memory. */
struct deadletter *deadletter_new(struct tracker_context context, struct deadletter_config config);
/* Before the trackers are freed. */
void deadletter_free(struct deadletter *deadletter);

/* Gives up on an active entry, as the policy says. */
void deadletter_give_up(struct deadletter *deadletter, struct entry *entry);
/* Moves a queued entry to the store to wait, with all of its ordered queue. It does nothing if that
 * cannot be done now. */
void deadletter_spill(struct deadletter *deadletter, struct entry *entry);
/* Completes an entry that has been delivered, once its copy is deleted from the store. */
void deadletter_delete_copy(struct deadletter *deadletter, struct entry *entry);
/* For a write of results: adds the deletion of their messages' copies. False without memory. */
bool deadletter_delete_copies(const struct deadletter *deadletter, struct store_write *write,
                              struct arena *arena);
/* Such a deletion has been committed. */
void deadletter_note_copy_deleted(struct deadletter *deadletter);

/* Makes a new entry wait for deadletter_look_up, if its key may have messages in the store. */
void deadletter_admit(struct deadletter *deadletter, struct entry *entry);
/* Asks the store about the page's entries that wait for that. */
void deadletter_look_up(struct deadletter *deadletter, struct page *page);

/* Takes the entries that are next in their queues and do not go to the sink. */
void deadletter_turn(struct deadletter *deadletter);
/* Writes what the segment has for the store. Call it before the tracker's segment_turn, so that
 * this goes ahead of a position. */
void deadletter_segment_turn(struct deadletter *deadletter, struct segment *segment);

/* Counts up with each write that may have changed the waiting messages. */
uint32_t deadletter_waiting_writes(const struct deadletter *deadletter);
/* Whether the store has lately had no room for waiting messages. */
bool deadletter_is_full(const struct deadletter *deadletter);
/* Appends the errors of the messages that were rejected and not stored, with their counts, as the
 * elements of a JSON array. */
void deadletter_describe_unkept(const struct deadletter *deadletter, struct buffer *out);

#endif
