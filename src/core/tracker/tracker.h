/* A tracker settles messages with their source, and decides which segments this process reads.
 *
 * There are two. The lease tracker acknowledges a queue's messages one by one. The position tracker
 * stores how far each segment of a log is finished. An entry reaches its tracker through its
 * segment, so no caller needs to know which kind it is. */
#ifndef WEIR_CORE_TRACKER_TRACKER_H
#define WEIR_CORE_TRACKER_TRACKER_H

#include "core/run/backoff_state.h"
#include "core/scheduler/scheduler.h"
#include "port/sink.h"

/* What a tracker works with. All of it outlives the tracker. */
struct tracker_context {
    struct run *run;
    struct inflight *inflight;
    struct scheduler *scheduler;
    struct source *source;
    struct store *store;                 /* may be NULL */
    struct backoff_state *store_backoff; /* of writes and look-ups */
    bool prompt; /* repeating a delivery is costly, so what is finished is recorded within 100 ms */
};

/* The first member of each kind. Others only read it. */
struct tracker {
    const struct tracker_ops *ops;
    struct tracker_context context;
    size_t entry_size;                   /* what `add` takes from the page's arena for each entry */
    struct backoff_state backoff;        /* of its settlements, or a log's claims */
    struct backoff_state claims_backoff; /* of a queue's claims */
    weir_time balanced_at;     /* when it should have all the segments that it is going to get */
    char standing_by_for[160]; /* who has the segments, while this process has none */
    struct list lost;          /* see tracker_next_lost */
};

enum write_result {
    WRITE_COMMITTED,
    WRITE_NOT_COMMITTED,
    WRITE_ABANDONED /* the run ends without waiting, so it may yet commit */
};

struct tracker_ops {
    /* Entries. After any of these but `add`, the entry may have been freed. */

    /* Takes on a new entry, and lists it in its segment. False without memory. */
    bool (*add)(struct tracker *tracker, struct entry *entry);
    /* The message is safe: acknowledges it, or lets the position pass it. */
    void (*complete)(struct tracker *tracker, struct entry *entry);
    /* The message is to be delivered again, by any process, after `delay` if the source can. For
     * one from the store, the delay is its whole group's. */
    void (*nack)(struct tracker *tracker, struct entry *entry, weir_duration delay);
    /* It cannot be delivered, and there is no dead-letter store. */
    void (*give_up)(struct tracker *tracker, struct entry *entry);
    /* The run ends while the sink still has it. */
    void (*abandon)(struct tracker *tracker, struct entry *entry);

    /* It has spent an attempt or got a later due time, which should outlast the run. May be NULL.
     */
    void (*note_attempt)(struct tracker *tracker, struct entry *entry);

    /* Writes. A segment has one under way at most. Its done marks go into the arena. */

    /* Says what progress to store in a transaction that finishes these active messages. */
    struct progress (*begin_write)(struct tracker *tracker, struct segment *segment,
                                   weir_message *const *messages, size_t count,
                                   struct arena *arena);
    /* For a delivery that keeps its segment's order. If the sink is transactional it begins a
     * write, and sets the delivery's progress. NULL if the source has no such order. */
    void (*begin_delivery)(struct tracker *tracker, struct segment *segment,
                           struct delivery *delivery, struct arena *arena);
    void (*end_write)(struct tracker *tracker, struct segment *segment,
                      const struct progress *progress, enum write_result result);
    /* Follows end_write, if the job's outcome is not OUTCOME_DONE. */
    void (*write_failed)(struct tracker *tracker, struct segment *segment, const struct job *job);

    /* Segments. */

    /* Nothing more of it starts: nacks what is queued, and lets it go once the rest has ended. */
    void (*drain)(struct tracker *tracker, struct segment *segment);
    /* For a pause: lets go of what is queued, as far as that repeats nothing, and stays ready to
     * read on. A queue's messages come again after `delay`. */
    void (*hand_back)(struct tracker *tracker, struct segment *segment, weir_duration delay);
    /* Early in each turn, before anything starts: keeps leases and claims. */
    void (*turn)(struct tracker *tracker);
    /* Late in each turn: stores what there is to store, and frees a segment that has finished. */
    void (*segment_turn)(struct tracker *tracker, struct segment *segment);
    /* Last in each turn. `memory_short`: fetching waits for entries to be settled. May be NULL. */
    void (*end_turn)(struct tracker *tracker, bool memory_short);

    /* The run. */

    /* Forgets the failures that no later call would clear. */
    void (*forget_failures)(struct tracker *tracker);
    /* Sets the statistics of segments and input. May be NULL. */
    void (*report)(const struct tracker *tracker, weir_stats *stats);
    /* Appends its segments, as the elements of a JSON array. May be NULL. */
    void (*describe)(const struct tracker *tracker, struct buffer *out);
    /* A log: lists the consumer's segments in the query. False if it cannot yet. Else NULL. */
    bool (*list_places)(const struct tracker *tracker, struct backlog_query *query,
                        struct arena *arena);
    /* At the end: fails the run if something is left unsettled. */
    void (*conclude)(struct tracker *tracker);
    /* Frees its segments too, without a look at their entries. */
    void (*free)(struct tracker *tracker);
};

static inline void tracker_complete(struct entry *entry)
{
    struct tracker *tracker = entry->segment->tracker;
    tracker->ops->complete(tracker, entry);
}

static inline void tracker_nack(struct entry *entry, weir_duration delay)
{
    struct tracker *tracker = entry->segment->tracker;
    tracker->ops->nack(tracker, entry, delay);
}

static inline void tracker_drain(struct segment *segment)
{
    segment->tracker->ops->drain(segment->tracker, segment);
}

/* Nacks the queued entries of its segment that must follow this one. */
void tracker_nack_successors(struct entry *entry, weir_duration delay);
/* Nacks the segment's queued entries that arrived after `arrival`, and returns how many. */
uint32_t tracker_nack_queued(struct segment *segment, int64_t arrival);
/* Whether this process may still start it. */
bool tracker_lets_start(const struct entry *entry);
/* Queues an active entry again, as scheduler_requeue does, and returns true. But if it can no
 * longer start in this process, nacks it and its successors. */
bool tracker_requeue(struct entry *entry, bool last);
/* Takes a segment that has been lost since the last call. Its deliveries are to be cancelled. */
struct segment *tracker_next_lost(struct tracker *tracker);

/* The wait before a broker should deliver a failed message again. */
weir_duration redelivery_delay(struct run *run, const struct retry_schedule *backoff,
                               const struct entry *entry);

#endif
