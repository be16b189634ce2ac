/* How much to fetch: what will start within a short look-ahead at the recent throughput, as far as
 * the rate, the memory and a stream's demand allow. These functions only calculate. */
#ifndef WEIR_CORE_FETCHER_PREFETCH_H
#define WEIR_CORE_FETCHER_PREFETCH_H

#include "core/run/capacity.h"
#include "core/scheduler/scheduler.h"

#define UNBOUNDED (UINT32_MAX / 2)

/* The recent means of a source. */
struct fetch_means {
    double round_trip;  /* seconds */
    double cost, bytes; /* of a message */
};

struct prefetch_inputs {
    weir_time now;
    const struct source_traits *source;
    const struct capacity *capacity;
    const struct scheduler_counts *counts;
    const struct inflight *inflight;
    const struct fetch_means *means;
    uint64_t max_bytes;
    uint32_t fetch_size; /* of a full fetch */
    uint32_t asked;      /* by the open fetches */
    bool whole_fetches;  /* the mode allows only full ones */
    bool on_demand;      /* a stream */
};

/* How many more messages to ask for, and if that is less than a full fetch, why. */
struct room {
    uint32_t messages;
    weir_hold hold;
};

/* Lowers the room to `limit`, if it is larger. */
void room_limit(struct room *room, uint32_t limit, weir_hold hold);

/* The look-ahead: 250 ms and two round trips. */
double prefetch_look_ahead(const struct prefetch_inputs *in);
/* Messages that are here or on their way, and have a permit but have yet to start. */
uint32_t prefetch_backlog(const struct prefetch_inputs *in);
/* Whether the backlog will last until there is room for a full fetch. */
bool prefetch_can_linger(const struct prefetch_inputs *in);

uint32_t room_by_demand(const struct prefetch_inputs *in);
uint32_t room_by_memory(const struct prefetch_inputs *in);

/* These are for a queue, where each message that is fetched too early has a lease to keep. */

/* The default for `max-in-flight`. */
uint32_t prefetch_permit_limit(const struct prefetch_inputs *in);
uint32_t room_by_receiver(const struct prefetch_inputs *in);
uint32_t room_by_settlements(const struct prefetch_inputs *in);
/* That many `messages` can be paid for within the look-ahead; or a part of one. */
uint32_t room_by_rate(const struct prefetch_inputs *in, double messages);

#endif
