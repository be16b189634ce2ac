/* The dispatcher's own state, and what its files do for each other. */
#ifndef WEIR_CORE_DISPATCHER_STATE_H
#define WEIR_CORE_DISPATCHER_STATE_H

#include "core/dispatcher/dispatcher.h"
#include "flow/adaptive_concurrency.h"
#include "flow/adaptive_rate.h"

/* A delivery, from its start until the sink has finished with it. */
struct active_delivery {
    struct op op;
    struct delivery delivery;
    struct link link; /* in dispatcher.running, .cancelled, .abandoned or .spare */
    struct link in_chunks;
    struct segment *segment; /* set if it is all of one segment, in order */
    weir_time started;
    uint64_t generation; /* the circuit breaker's, when it started */
    weir_time seen_at;   /* of a chunk: when its worker was last seen to move... */
    uint32_t seen_taken; /* ...and how far it had come */
    uint32_t first, end; /* the messages that have yet to be dealt with */
    bool timed_out;
    bool interrupted; /* cancelled through no fault of its own */
    weir_message *messages[];
};

struct dispatcher {
    struct dispatcher_config config;
    struct run *run;
    uint32_t max_messages; /* in a delivery */
    uint64_t demand;

    struct list running, cancelled, abandoned, spare;
    struct list chunks; /* running deliveries that have messages to take back */
    uint32_t chunk_size;

    struct circuit_breaker breaker;
    struct adaptive_rate adaptive_rate;
    struct adaptive_concurrency adaptive_concurrency;
    struct throughput throughput;
    bool probe_at_random; /* in an outage, every other probe is */
    bool trouble_logged;
    char refusal[160];

    /* As of the last turn. */
    double rate;
    bool has_rate, has_key_rate;
    weir_hold hold;

    bool waits_at_limiter[]; /* for each tag */
};

static inline uint32_t count_running(const struct dispatcher *self)
{
    return (uint32_t)(self->running.count + self->cancelled.count);
}

/* deliveries.c */

/* An empty delivery. Without memory it fails the run, and returns NULL. */
struct active_delivery *delivery_new(struct dispatcher *self);
/* Takes a queued entry into it. */
void delivery_add(struct dispatcher *self, struct active_delivery *active, struct entry *entry);
/* Hands it to the sink; or if it is empty, keeps it for later. */
void delivery_start(struct dispatcher *self, struct active_delivery *active);

/* chunks.c */

#define MAX_CHUNK_SIZE 512
/* Begins to watch a delivery of more than one message. */
void chunk_start(struct dispatcher *self, struct active_delivery *active);
/* Sizes the next chunks by this finished one. Returns how many of its messages were tried. */
uint32_t chunk_finish(struct dispatcher *self, const struct active_delivery *active);
/* Leaves it with only the message that its worker has now, if it has begun at all. */
void chunk_take_back(struct dispatcher *self, struct active_delivery *active);
/* Takes back from the chunks that are stuck, or from all once the run is stopping. */
void chunks_watch(struct dispatcher *self);

/* verdicts.c */

/* Acts on the verdicts of the delivery's remaining messages. */
void verdicts_apply(struct dispatcher *self, struct active_delivery *active);
void verdict_ack(struct dispatcher *self, const struct active_delivery *active,
                 struct entry *entry);

#endif
