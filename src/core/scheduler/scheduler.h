/* The scheduler decides which entry is next. It has two levels: groups over queues.
 *
 * Entries that must keep their order share an ordered queue: one for each key, or one for a whole
 * segment. Only its first entry may start, and only while none is active. The rest share an
 * unordered queue for their group and tag. An entry that has to wait blocks an ordered queue, and
 * steps out of an unordered one.
 *
 * A group is the entries of one limit key. It is throttled or paused as a whole, and a free slot
 * goes to the group with the fewest deliveries running. Entries that need no group share one.
 * Where the host comes from the message, a key has a group for each of its hosts.
 *
 * An entry that cannot start for some time is parked, with all that is behind it. Parking releases
 * the permit, so that other keys can be fetched. */
#ifndef WEIR_CORE_SCHEDULER_SCHEDULER_H
#define WEIR_CORE_SCHEDULER_SCHEDULER_H

#include "base/buffer.h"
#include "core/inflight/inflight.h"

struct scheduler_config {
    enum order order; /* ORDER_ALL: by segment */
    size_t tag_count;
    bool has_limit_key;       /* apart from the key */
    uint32_t key_concurrency; /* 0: unlimited */
    /* Queues take turns. With this, a single segment goes oldest first unless keys have rates: the
     * finished prefix then stays close behind, and one slot gives the log's own order. */
    bool prefers_oldest;
};

struct scheduler_counts {
    uint32_t queued;
    uint32_t parked;   /* queued, with no permit */
    uint32_t fresh;    /* queued with a permit, and never delivered */
    uint32_t checking; /* queued, and waiting for a look-up or a first lease */
    uint32_t parkings; /* counts up whenever an entry is made to wait, and may wrap */
    uint32_t behind;   /* members of ordered queues, less one for each queue */
};

struct scheduler;

/* `inflight` is the source's. NULL without memory. */
struct scheduler *scheduler_new(struct run *run, struct inflight *inflight,
                                struct scheduler_config config);
void scheduler_free(struct scheduler *scheduler);

/* Whether keys have rates. It applies to the entries that are added from now on. */
void scheduler_set_key_rates(struct scheduler *scheduler, bool on);
/* Whether an entry that has never been delivered goes ahead of those that have failed. */
void scheduler_set_fresh_first(struct scheduler *scheduler, bool on);

/* Ends the back-offs and throttles that are due. */
void scheduler_turn(struct scheduler *scheduler);
/* When the next of them is due. */
weir_time scheduler_next_timer(const struct scheduler *scheduler);

/* An entry's way through. */

/* Queues a new entry last. False without memory. */
bool scheduler_add(struct scheduler *scheduler, struct entry *entry);
/* From queued to active. */
void scheduler_take(struct scheduler *scheduler, struct entry *entry);
/* The same for an entry that is to be delivered, after which the next tag has its turn. */
void scheduler_start(struct scheduler *scheduler, struct entry *entry);
/* Counts a delivery of started entries against their groups. */
void scheduler_count_delivery(struct scheduler *scheduler, weir_message *const *messages,
                              size_t count);
/* An active entry that stays so is no longer in a delivery. */
void scheduler_end_delivery(struct scheduler *scheduler, struct entry *entry);
/* From active to queued, at the front; or with `last`, behind others where order allows. */
void scheduler_requeue(struct scheduler *scheduler, struct entry *entry, bool last);
/* Takes it out of its queue for good, if it is in one. The caller then sets its stage. */
void scheduler_remove(struct scheduler *scheduler, struct entry *entry);

/* Making entries wait. */

/* Each does nothing unless the entry is new or queued. */
void scheduler_block(struct scheduler *scheduler, struct entry *entry, enum wait why);
void scheduler_unblock(struct scheduler *scheduler, struct entry *entry, enum wait why);
/* Releases the permit of a queued entry. */
void scheduler_park(struct scheduler *scheduler, struct entry *entry);
/* Parks a queued entry until its `attempt.due`. */
void scheduler_back_off(struct scheduler *scheduler, struct entry *entry);
/* The same until another time, which is not remembered. */
void scheduler_defer(struct scheduler *scheduler, struct entry *entry, weir_time until);
/* Parks the entry's group until its rate allows another. NEVER: ask again soon. */
void scheduler_throttle(struct scheduler *scheduler, struct entry *entry, weir_time until);
/* Parks the entry's group, whose key has been failing since `since`, or NEVER if it only throttles.
 * This replaces any earlier wait of the group. */
void scheduler_pause_group(struct scheduler *scheduler, struct entry *entry, weir_time until,
                           weir_time since);
void scheduler_resume_group(struct scheduler *scheduler, struct entry *entry);
/* Offers every failing group again that would be due by then. */
void scheduler_resume_failing_groups(struct scheduler *scheduler, weir_time due_by);
/* Offers every group and every deferred entry again. Back-offs stand. */
void scheduler_look_again(struct scheduler *scheduler);
/* Parks a queued entry until scheduler_end_isolation, which lets one such entry go. */
void scheduler_isolate(struct scheduler *scheduler, struct entry *entry);
void scheduler_end_isolation(struct scheduler *scheduler);
/* For when a slot is free and nothing can start: parks all that is queued, if that has lasted. */
void scheduler_park_stalled(struct scheduler *scheduler, const struct inflight *inflight);
/* Passes over a tag until scheduler_unblock_tags. */
void scheduler_block_tag(struct scheduler *scheduler, size_t tag);
void scheduler_unblock_tags(struct scheduler *scheduler);
bool scheduler_tag_is_blocked(const struct scheduler *scheduler, size_t tag);
/* Holds back or lets go a segment that has one queue. */
void scheduler_pause_segment(struct scheduler *scheduler, struct segment *segment, bool paused);
/* Sets where an entry goes. One that is queued then backs off only if it goes to the sink. */
void scheduler_route(struct scheduler *scheduler, struct entry *entry, enum route route);

/* Picking. None of these changes anything. */

/* The entry that should start next, or NULL. */
struct entry *scheduler_next(const struct scheduler *scheduler);
/* An entry that is next in its queue and does not go to the sink, or NULL. */
struct entry *scheduler_next_diverted(const struct scheduler *scheduler);
/* The first queued entry in the queue of `entry`, unless it waits. NULL otherwise. */
struct entry *scheduler_next_in_queue(const struct entry *entry);

/* What scheduler_next_in_batch remembers. Start each batch with `passed` at INT64_MAX. */
struct batch_cursor {
    bool one_queue; /* the batch ends with the queue that it began in */
    bool one_slot;  /* no other delivery can run beside it */
    int64_t passed; /* the oldest rank in the ordered queues that it has left */
};

/* The entry that should follow `previous`, which was just started, in the same delivery. */
struct entry *scheduler_next_in_batch(const struct scheduler *scheduler,
                                      const struct entry *previous, struct batch_cursor *cursor);
/* An entry from anywhere, or NULL if the draw found none that can start. It is the first of an
 * ordered queue unless `out_of_order` allows otherwise. */
struct entry *scheduler_pick_random(const struct scheduler *scheduler, bool out_of_order);

/* Order. */

/* Whether an earlier entry is queued ahead of this one in an ordered queue. */
bool scheduler_would_overtake(const struct entry *entry);
bool scheduler_is_alone_in_queue(const struct entry *entry);
bool scheduler_keeps_order(const struct entry *entry);
/* How many entries are queued in its ordered queue; 0 for an unordered one. */
size_t scheduler_count_behind(const struct entry *entry);
/* Whether only its group, its tag or the slots keep this queued entry from starting. */
bool scheduler_is_ready(const struct entry *entry);
/* The entries of its ordered queue, linked by `link`: those that are queued, and those that are in
 * deliveries. The latter is NULL if others of them are being stored. */
const struct list *scheduler_queued_with(const struct entry *entry);
const struct list *scheduler_running_with(const struct entry *entry);

/* Groups. */

/* Whether the entry is in a group of its limit key. */
bool scheduler_has_group(const struct entry *entry);
/* Whether there are two or more such groups. */
bool scheduler_has_other_groups(const struct scheduler *scheduler);
/* Whether its group is neither held back nor at its `key-concurrency`. */
bool scheduler_group_may_start(const struct scheduler *scheduler, const struct entry *entry);
/* Until when its group is known to be held back. That may have passed. */
weir_time scheduler_group_due(const struct entry *entry);
/* As last given to scheduler_pause_group, unless it has resumed. */
weir_time scheduler_group_failing_since(const struct entry *entry);
/* Walks the queued entries that must follow `entry` and are of its segment: the one after
 * `previous`, or the first for NULL. */
struct entry *scheduler_successor(const struct entry *entry, const struct entry *previous);
/* A message that follows a failure in its ordered queue must be delivered after it again. This
 * clears the verdicts of such messages in one delivery, except for busy. */
void scheduler_void_after_failures(weir_message *const *messages, size_t count);

/* Reporting. */

/* Stays current for the scheduler's life. */
const struct scheduler_counts *scheduler_counts(const struct scheduler *scheduler);
/* If the entry's key is throttled and has more than its share of the parked entries: about how long
 * those will take to start. Otherwise 0. */
weir_duration scheduler_overflow_delay(const struct scheduler *scheduler,
                                       const struct entry *entry);

/* Why a queued entry, and so its key, does not start. */
enum key_state {
    KEY_FLOWING, /* nothing of its own */
    KEY_BEHIND_RUNNING,
    KEY_AT_LIMIT, /* `key-concurrency` */
    KEY_THROTTLED,
    KEY_REFUSED, /* by the receiver */
    KEY_RETRYING,
    KEY_PAUSED,
    KEY_STORING, /* it waits for a call to the store or the broker */
    KEY_BLOCKED  /* behind messages in the store, which has no room for it */
};
enum key_state scheduler_state_of(const struct scheduler *scheduler, const struct entry *entry);
/* Appends the keys with the most entries, as the elements of a JSON array. */
void scheduler_describe(const struct scheduler *scheduler, struct buffer *out);
/* As inflight_check. `from_store` may be NULL. */
const char *scheduler_check(const struct scheduler *scheduler, const struct inflight *from_store);

#endif
