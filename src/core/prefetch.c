/* How much to fetch: what will start within a short look-ahead at the recent pace, as far as the
 * rate, the memory and a stream's demand allow. */
#include <math.h>

#include "core/parts.h"

#define LOOK_AHEAD 0.25 /* seconds, beyond two round trips */
#define LONGEST_ROUND_TRIP 0.5
#define MEMORY_OF_PACE 0.5 /* seconds */
#define UNBOUNDED (UINT32_MAX / 2)
/* Messages that wait behind their own key leave room for other keys, up to this many a slot. */
#define BEHIND_PER_SLOT 10
#define PROBES_HELD 10
#define LOADS_PER_SHARE 4
/* A log costs nothing to read again, and no other process is waiting for its messages. */
#define LOG_PREFETCH_BYTES (6 * MIB)
/* What is fetched just in time: enough for a full run, and little enough to stay in the cache. */
#define TIMELY_FETCHES 2
#define TIMELY_BYTES (256 * KIB)
#define TIMELY_MESSAGES 512

static double blend(double mean, double sample)
{
    return mean > 0 ? mean + (sample - mean) / 8 : sample;
}

static uint32_t whole(double number)
{
    return number <= 0 ? 0 : number >= UNBOUNDED ? UNBOUNDED : (uint32_t)number;
}

static uint32_t less(uint32_t amount, uint32_t used)
{
    return amount > used ? amount - used : 0;
}

static double faded(const struct admission *admission, weir_time now)
{
    return admission->finished * exp(-to_seconds(now - admission->faded_at) / MEMORY_OF_PACE);
}

void prefetch_note_fetch(struct engine *engine, const struct load *load)
{
    struct admission *admission = &engine->admission;
    admission->bytes = blend(admission->bytes, (double)load->size / load->fetch.parcel.count);
    if (admission->plentiful) {
        /* It may still have waited for its first message, so believe a long one only slowly. */
        double took = MIN(to_seconds(engine->now - load->started), LONGEST_ROUND_TRIP);
        admission->round_trip =
            blend(admission->round_trip, MIN(took, 2 * admission->round_trip + 0.02));
    }
}

void prefetch_note_delivery(struct engine *engine, uint32_t messages, weir_duration took)
{
    struct admission *admission = &engine->admission;
    admission->finished = faded(admission, engine->now) + messages;
    admission->faded_at = engine->now;
    admission->service_time = blend(admission->service_time, to_seconds(took) / messages);
}

/* Messages a second. Slow handlers that happen to finish together are no sign of speed. */
static double pace_of(struct engine *engine)
{
    struct admission *admission = &engine->admission;
    double capacity = dispatch_limit(engine) / MAX(admission->service_time, 1e-9);
    return MIN(faded(admission, engine->now) / MEMORY_OF_PACE, capacity);
}

static double look_ahead(const struct engine *engine)
{
    return LOOK_AHEAD + 2 * engine->admission.round_trip;
}

static weir_time look_ahead_end(const struct engine *engine, double share)
{
    return engine->now + (weir_duration)(look_ahead(engine) * share * 1e9);
}

static bool needs_whole_batches(const struct engine *engine)
{
    return !engine->streaming && engine->settings->mode == WEIR_MODE_ALWAYS_POLL_MAX_MESSAGES;
}

/* How many messages it takes to keep every slot busy. */
static uint32_t places(const struct engine *engine)
{
    bool batches = engine->parts.sink->traits.grouping == GROUP_BATCH;
    return whole((double)dispatch_limit(engine) * (batches ? engine->dispatch.capacity : 1));
}

static uint32_t permit_limit(struct engine *engine)
{
    const struct admission *admission = &engine->admission;
    if (admission->max_in_flight != AUTOMATIC) {
        return admission->max_in_flight;
    }
    if (!engine->queue || engine->streaming) {
        return UNBOUNDED; /* a segment's share, or the demand, is the bound */
    }
    double ahead = MIN(pace_of(engine) * look_ahead(engine),
                       (double)engine->traits->fetches * admission->size);
    double behind = MIN(engine->lanes.behind, (double)BEHIND_PER_SLOT * dispatch_limit(engine));
    return whole(places(engine) + behind +
                 MAX(ahead, needs_whole_batches(engine) ? admission->size : 0));
}

bool prefetch_wants(struct engine *engine, const struct segment *segment, bool rider)
{
    if (!segment->unfinished.first) {
        return true;
    }
    size_t share = engine->settings->max_bytes / engine->segments.count;
    if (segment->bytes >= share) {
        engine->admission.hold = WEIR_HOLD_MEMORY;
        return false;
    }
    if (engine->streaming) {
        return true;
    }
    /* Parked messages leave room for others, unless the others must wait for them anyway. */
    bool serial = engine->in_order || engine->settings->order == ORDER_ALL;
    size_t active = serial ? segment->unfinished.count : segment->permits;
    size_t among = engine->traits->shape == SHAPE_PARTITIONED ? engine->segments.count : 1;
    size_t slots = serial ? 1 : (engine->admission.slots + among - 1) / among;
    size_t slack = rider ? 2 : 1;
    return active <= slots || (active < (engine->settings->batch + slots) * slack &&
                               segment->bytes < LOG_PREFETCH_BYTES * slack / among);
}

/* A partitioned log's client reads ahead by itself, and a fetch only copies from it. For a quick
 * handler, copying long before the delivery would double what a message costs. */
static bool is_just_in_time(const struct engine *engine)
{
    return engine->traits->shape == SHAPE_PARTITIONED && dispatch_is_quick(engine);
}

bool prefetch_can_wait(const struct engine *engine)
{
    const struct admission *admission = &engine->admission;
    return is_just_in_time(engine) &&
           (admission->open.count >= TIMELY_FETCHES ||
            less(admission->permits, engine->lanes.behind) >= TIMELY_MESSAGES);
}

/* One stuck message keeps its whole load alive, so a log's load is a small part of a share. */
size_t prefetch_bytes(const struct engine *engine)
{
    size_t most = engine->settings->max_bytes;
    size_t count = engine->segments.count;
    size_t part = engine->queue ? most : most / count / LOADS_PER_SHARE + 1;
    if (engine->traits->shape == SHAPE_PARTITIONED) {
        part = MIN(part, is_just_in_time(engine) ? TIMELY_BYTES : LOG_PREFETCH_BYTES / count);
    }
    return MIN(most - engine->stats.held_bytes, part);
}

/* Messages that are here or on their way, and have yet to start. */
static uint32_t stock(const struct engine *engine)
{
    return engine->lanes.waiting - engine->lanes.parked + engine->admission.asked;
}

/* A limit that is tighter than a fetch must not stop all fetching for good. */
static uint32_t at_least_a_fetch(const struct engine *engine, uint32_t room)
{
    uint32_t smallest = needs_whole_batches(engine) ? engine->admission.size : 1;
    return stock(engine) == 0 ? MAX(room, smallest) : room;
}

/* The rate gate. It only looks: credits are taken when a delivery starts. */
static uint32_t room_by_rate(struct engine *engine)
{
    struct pace *pace = engine->parts.pace;
    double messages = UNBOUNDED;
    if (!engine->queue) {
        return UNBOUNDED;
    }
    if (pace->ops->rate(pace) >= 0) {
        double credits = pace->ops->afford(pace, engine->now, look_ahead_end(engine, 1));
        if (credits < MIN(engine->admission.cost, 1)) {
            return 0;
        }
        messages = credits / MAX(engine->admission.cost, 1e-3);
    }
    return at_least_a_fetch(engine,
                            less(whole(messages), less(stock(engine), engine->lanes.behind)));
}

static uint32_t room_by_receiver(struct engine *engine)
{
    const struct receiver *receiver = &engine->dispatch.receiver;
    double learned = learner_rate(&engine->dispatch.learner);
    if (!engine->queue || engine->streaming) {
        return UNBOUNDED;
    }
    if (receiver->troubled_since != NEVER && receiver->refusals != 1) {
        /* Only a fresh message to probe with, and ever more rarely: each has a lease to keep. */
        double most = places(engine) + PROBES_HELD * (10 + sqrt(receiver->refusals));
        return engine->stats.held < most ? at_least_a_fetch(engine, 0) : 0;
    }
    if (learned < 0) {
        return UNBOUNDED;
    }
    uint32_t ready = less(stock(engine), engine->lanes.behind);
    return at_least_a_fetch(engine, less(whole(learned * look_ahead(engine) + 1), ready));
}

static uint32_t room_by_memory(struct engine *engine)
{
    const struct admission *admission = &engine->admission;
    uint64_t used = engine->stats.held_bytes + dispatch_running(engine) * sizeof(struct flight);
    if (used >= engine->settings->max_bytes) {
        return 0;
    }
    double messages = (double)(engine->settings->max_bytes - used) / MAX(admission->bytes, 1);
    return at_least_a_fetch(engine, less(whole(messages), admission->asked));
}

static uint32_t room_by_demand(const struct engine *engine)
{
    if (!engine->streaming) {
        return UNBOUNDED;
    }
    uint32_t room = less((uint32_t)MIN(engine->demand, UNBOUNDED),
                         engine->lanes.fresh + engine->admission.asked);
    /* Demand that trickles in gathers while a fetch is open, and then goes out as one. */
    return room < engine->admission.size && engine->admission.open.first ? 0 : room;
}

static uint32_t room_by_settlements(const struct engine *engine)
{
    double most = (double)engine->traits->fetches * engine->traits->settle_size + places(engine);
    return engine->streaming || engine->leases.unsettled <= most ? UNBOUNDED : 0;
}

/* Waits a little for room for a full fetch, while there is enough in stock to last that long. */
static bool lingers(struct engine *engine)
{
    struct admission *admission = &engine->admission;
    uint32_t out = less(admission->permits, engine->lanes.waiting - engine->lanes.parked);
    double needed = pace_of(engine) * admission->round_trip * 2;
    if (engine->dispatch.hold == WEIR_HOLD_EMPTY) {
        needed += less(places(engine), out);
    }
    uint32_t ready = less(stock(engine), engine->lanes.behind);
    if (engine->streaming || ready == 0 || ready < needed) {
        return false;
    }
    admission->linger_until = MIN(admission->linger_until, look_ahead_end(engine, 1));
    return !engine_due(engine, admission->linger_until);
}

static void tighten(struct admission *admission, uint32_t *room, uint32_t limit, weir_hold hold)
{
    if (limit < *room) {
        *room = limit;
        admission->hold = hold;
    }
}

static void size_mode_gates(struct engine *engine)
{
    struct admission *admission = &engine->admission;
    admission->size = MIN(engine->settings->batch, engine->traits->fetch_size);
    if (admission->max_in_flight != AUTOMATIC) {
        admission->size = MIN(admission->size, admission->max_in_flight);
    }
    uint32_t limit = permit_limit(engine);
    if (limit > admission->mode.concurrency.limit) {
        engine_wake_gates(engine);
    }
    admission->mode.concurrency.limit = limit;
    admission->mode.throughput.batch = admission->mode.full_batch.batch = admission->size;
}

uint32_t prefetch_room(struct engine *engine)
{
    struct admission *admission = &engine->admission;
    const struct concurrency_gate *permits = &admission->mode.concurrency;
    size_mode_gates(engine);

    uint32_t room = admission->size;
    admission->gate = "max-in-flight";
    tighten(admission, &room, room_by_demand(engine), WEIR_HOLD_DEMAND);
    tighten(admission, &room, room_by_memory(engine), WEIR_HOLD_MEMORY);
    tighten(admission, &room, less(permits->limit, permits->taken),
            admission->max_in_flight == AUTOMATIC ? WEIR_HOLD_CONCURRENCY : WEIR_HOLD_GATE);
    tighten(admission, &room, room_by_receiver(engine), WEIR_HOLD_RECEIVER);
    tighten(admission, &room, room_by_settlements(engine), WEIR_HOLD_FETCH);
    tighten(admission, &room, room > 0 ? room_by_rate(engine) : 0, WEIR_HOLD_RATE);

    if (room == admission->size || (room > 0 && !needs_whole_batches(engine) && !lingers(engine))) {
        admission->hold = WEIR_HOLD_EMPTY;
        return room;
    }
    if (admission->hold == WEIR_HOLD_RATE && stock(engine) <= engine->lanes.behind) {
        engine_due(engine, look_ahead_end(engine, 0.5)); /* no other event will come */
    }
    return 0;
}
