#include "core/fetcher/prefetch.h"

#include <math.h>

#define LOOK_AHEAD 0.25 /* seconds, beyond two round trips */
/* Messages that wait behind their own key leave room for other keys, up to this many a slot. */
#define BEHIND_PER_SLOT 10
#define PROBES_HELD 10

static uint32_t whole(double number)
{
    if (number <= 0) {
        return 0;
    }
    return number < UNBOUNDED ? (uint32_t)number : UNBOUNDED;
}

static uint32_t less(uint32_t amount, uint32_t used)
{
    return amount > used ? amount - used : 0;
}

void room_limit(struct room *room, uint32_t limit, weir_hold hold)
{
    if (limit < room->messages) {
        *room = (struct room){.messages = limit, .hold = hold};
    }
}

double prefetch_look_ahead(const struct prefetch_inputs *in)
{
    return LOOK_AHEAD + 2 * in->means->round_trip;
}

static double recent_rate(const struct prefetch_inputs *in)
{
    return throughput_rate(&in->capacity->throughput, in->now, in->capacity->slots);
}

/* How many messages it takes to keep every slot busy. */
static uint32_t full_slots(const struct prefetch_inputs *in)
{
    return whole((double)in->capacity->slots * in->capacity->batch);
}

uint32_t prefetch_backlog(const struct prefetch_inputs *in)
{
    return in->counts->queued - in->counts->parked + in->asked;
}

/* The backlog that does not wait behind its own key. */
static uint32_t ready_backlog(const struct prefetch_inputs *in)
{
    return less(prefetch_backlog(in), in->counts->behind);
}

bool prefetch_can_linger(const struct prefetch_inputs *in)
{
    uint32_t ready = ready_backlog(in);
    if (in->on_demand || ready == 0) {
        return false;
    }
    double needed = recent_rate(in) * in->means->round_trip * 2;
    if (in->capacity->hold == WEIR_HOLD_EMPTY) {
        uint32_t started = less(in->inflight->permits, in->counts->queued - in->counts->parked);
        needed += less(full_slots(in), started);
    }
    return ready >= needed;
}

/* A limit that is tighter than a fetch must not stop all fetching for good. */
static uint32_t at_least_a_fetch(const struct prefetch_inputs *in, uint32_t room)
{
    uint32_t smallest = in->whole_fetches ? in->fetch_size : 1;
    return prefetch_backlog(in) == 0 ? MAX(room, smallest) : room;
}

uint32_t room_by_demand(const struct prefetch_inputs *in)
{
    if (!in->on_demand) {
        return UNBOUNDED;
    }
    uint32_t demand = (uint32_t)MIN(in->capacity->demand, UNBOUNDED);
    uint32_t room = less(demand, in->counts->fresh + in->asked);
    /* Demand that trickles in gathers while a fetch is open, and then goes out as one. */
    return room < in->fetch_size && in->asked > 0 ? 0 : room;
}

uint32_t room_by_memory(const struct prefetch_inputs *in)
{
    uint64_t used = in->inflight->bytes + in->capacity->overhead;
    if (used >= in->max_bytes) {
        return 0;
    }
    double messages = (double)(in->max_bytes - used) / MAX(in->means->bytes, 1);
    return at_least_a_fetch(in, less(whole(messages), in->asked));
}

uint32_t prefetch_permit_limit(const struct prefetch_inputs *in)
{
    if (in->on_demand) {
        return UNBOUNDED;
    }
    double ahead = fmin(recent_rate(in) * prefetch_look_ahead(in),
                        (double)in->source->fetches * in->fetch_size);
    if (in->whole_fetches) {
        ahead = fmax(ahead, in->fetch_size);
    }
    double behind = fmin(in->counts->behind, (double)BEHIND_PER_SLOT * in->capacity->slots);
    return whole(full_slots(in) + behind + ahead);
}

uint32_t room_by_receiver(const struct prefetch_inputs *in)
{
    const struct capacity *capacity = in->capacity;
    if (in->on_demand) {
        return UNBOUNDED;
    }
    if (capacity->probing) {
        /* Only a fresh message to probe with, and ever more rarely. */
        double max = full_slots(in) + PROBES_HELD * (10 + sqrt(capacity->refusals));
        return in->inflight->entries < max ? at_least_a_fetch(in, 0) : 0;
    }
    if (capacity->learned_rate < 0) {
        return UNBOUNDED;
    }
    uint32_t wanted = whole(capacity->learned_rate * prefetch_look_ahead(in) + 1);
    return at_least_a_fetch(in, less(wanted, ready_backlog(in)));
}

uint32_t room_by_settlements(const struct prefetch_inputs *in)
{
    double max = (double)in->source->fetches * in->source->settle_size + full_slots(in);
    return in->on_demand || inflight_settling(in->inflight) <= max ? UNBOUNDED : 0;
}

uint32_t room_by_rate(const struct prefetch_inputs *in, double messages)
{
    return messages > 0 ? at_least_a_fetch(in, less(whole(messages), ready_backlog(in))) : 0;
}
