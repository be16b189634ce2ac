/* The position tracker's own state, and what its files do for each other. */
#ifndef WEIR_CORE_TRACKER_POSITION_STATE_H
#define WEIR_CORE_TRACKER_POSITION_STATE_H

#include "core/tracker/position/position.h"
#include "core/tracker/position/strategy.h"

struct log_segment {
    struct segment segment;
    struct link link;   /* in position_tracker.segments */
    struct arena arena; /* of its claim */

    uint64_t claim_generation; /* tells this claim from an earlier one by this process */
    int64_t epoch;
    weir_time renewed_at;
    weir_time drain_by; /* once the source has taken it away */

    struct strategy strategy;
    bool handled; /* an entry has finished since the last write began */
    weir_time written_at;

    /* What a partitioned source has been told of the position. */
    struct {
        int64_t at;
        weir_time sent;
        bool open, failed;
    } offset_commit;
};

struct position_tracker {
    struct tracker tracker;
    struct run *run;
    struct source *source;
    struct store *store;
    struct position_config config;

    struct list segments; /* by id */
    uint64_t claim_generations;
    bool unstored; /* a segment was lost during the stop, with finished work past its position */

    bool heartbeat_open;
    weir_time heartbeat_at;
    uint32_t open_claims;
    bool wants_more;     /* claims than it may have open at once */
    weir_time claim_at;  /* none before this, after one has failed */
    uint64_t assignment; /* the generation of the last one that was carried out */
};

static inline struct log_segment *log_segment_of(struct segment *segment)
{
    return CONTAINER_OF(segment, struct log_segment, segment);
}

static inline weir_duration heartbeat_interval(const struct position_tracker *self)
{
    return self->config.claim_timeout / 3;
}

/* The source assigns the segments, and is told their positions. */
static inline bool is_partitioned(const struct position_tracker *self)
{
    return self->source->traits.shape == SHAPE_PARTITIONED;
}

/* segments.c */

/* Without memory it fails the run, and returns NULL. */
struct log_segment *segment_new(struct position_tracker *self, struct segment_range range);
struct log_segment *segment_find(const struct position_tracker *self, uint32_t id);
void segment_activate(struct position_tracker *self, struct log_segment *log,
                      struct position position);
void segment_drain(struct position_tracker *self, struct log_segment *log);
/* `why` is logged, unless it is NULL. */
void segment_lose(struct position_tracker *self, struct log_segment *log, const char *why);
/* Stops the segment at an active entry that can be neither delivered nor put aside. */
void segment_halt(struct position_tracker *self, struct entry *entry);
void segment_free(struct position_tracker *self, struct log_segment *log);
/* The end of the finished prefix, as it would be if these messages were finished too. */
struct position segment_consumed(const struct log_segment *log, weir_message *const *messages,
                                 size_t count);

/* writes.c */

struct progress write_begin(struct position_tracker *self, struct log_segment *log,
                            struct position to);
void write_end(struct position_tracker *self, struct log_segment *log,
               const struct progress *progress, enum write_result result);
void write_note_failure(struct position_tracker *self, struct log_segment *log,
                        const struct job *job);
/* Stores what there is to store. Returns true once a segment that is leaving has nothing left. */
bool writes_turn(struct position_tracker *self, struct log_segment *log);
/* Whether a partitioned source has yet to hear of the segment's stored position. */
bool offset_is_uncommitted(const struct position_tracker *self, const struct log_segment *log);

/* claims.c */

void claims_turn(struct position_tracker *self);
/* A segment has been freed, so look again soon: it may be this process's to claim afresh. */
void claims_look_again(struct position_tracker *self);

#endif
