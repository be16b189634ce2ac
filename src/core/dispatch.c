/* Dispatch: fills free slots from the lanes. This is the one place where credits are taken. */
#include <weir/stream.h>

#include "core/parts.h"

#define LONGEST_RUN 512
#define QUICK_RUN 32

void dispatch_init(struct engine *engine)
{
    struct dispatch *dispatch = &engine->dispatch;
    const struct sink_traits *sink = &engine->parts.sink->traits;
    dispatch->concurrency = engine->settings->concurrency;
    dispatch->capacity = dispatch->run_length = 1;
    if (sink->grouping == GROUP_RUN) {
        dispatch->capacity = LONGEST_RUN;
    } else if (sink->grouping == GROUP_BATCH) {
        uint32_t most = sink->most_messages ? sink->most_messages : UINT32_MAX;
        dispatch->capacity = MIN(engine->settings->batch, most);
    }
    receiver_init(&dispatch->receiver, engine->settings->backoff);
}

uint32_t dispatch_limit(const struct engine *engine)
{
    const struct dispatch *dispatch = &engine->dispatch;
    if (engine->streaming) {
        return UINT32_MAX;
    }
    uint32_t most = engine->parts.sink->traits.most_concurrency;
    uint32_t limit =
        dispatch->concurrency == AUTOMATIC ? tuner_limit(&dispatch->tuner) : dispatch->concurrency;
    return most > 0 ? MIN(limit, most) : limit;
}

uint32_t dispatch_running(const struct engine *engine)
{
    return (uint32_t)(engine->dispatch.running.count + engine->dispatch.overdue.count);
}

/* Tags take turns, and one that the limiter has refused holds up no other. */
static struct lane *next_lane(struct lanes *lanes)
{
    for (size_t i = 0; i < lanes->tag_count; i++) {
        struct tag *tag = &lanes->tags[(lanes->next_tag + i) % lanes->tag_count];
        if (tag->ready.top && !tag->refused) {
            return CONTAINER_OF(tag->ready.top, struct lane, ready);
        }
    }
    return NULL;
}

static bool learner_lets(struct engine *engine)
{
    weir_time retry_at = NEVER;
    if (learner_allows(&engine->dispatch.learner, engine->now, &retry_at)) {
        return true;
    }
    engine_due(engine, MAX(retry_at, engine->now + 1));
    engine->dispatch.hold = WEIR_HOLD_RECEIVER;
    return false;
}

static bool may_start(struct engine *engine)
{
    struct dispatch *dispatch = &engine->dispatch;
    weir_time retry_at = NEVER;
    if (engine->streaming && engine->demand == 0) {
        dispatch->hold = WEIR_HOLD_DEMAND;
    } else if (dispatch_running(engine) >= dispatch_limit(engine)) {
        dispatch->hold = WEIR_HOLD_CONCURRENCY;
    } else if (!receiver_allows(&dispatch->receiver, engine->now, &retry_at)) {
        dispatch->hold = WEIR_HOLD_RECEIVER;
        engine_due(engine, retry_at);
    } else {
        return learner_lets(engine);
    }
    return false;
}

/* Takes the message's credits, from its key and its tag, or from neither. */
static bool pay(struct engine *engine, struct held *held)
{
    struct pace *pace = engine->parts.pace;
    struct key_pace *key_pace = engine->parts.key_pace;
    struct tag *tag = &engine->lanes.tags[held->tag];
    weir_bytes key = held->message->key;
    bool keyed = engine->dispatch.key_limited && key.size > 0;
    weir_time retry_at = NEVER;
    if (keyed && !key_pace->ops->allows(key_pace, key, held->cost, engine->now, &retry_at)) {
        lanes_pace(engine, held->lane, retry_at);
        return false;
    }
    if (engine->dispatch.limited) {
        tag->refused = !pace->ops->take(pace, held->tag, held->cost, engine->now, &retry_at);
        tag->queued = tag->refused;
        if (tag->refused) {
            engine->dispatch.hold = WEIR_HOLD_RATE;
            engine_due(engine, MAX(retry_at, engine->now + 1));
            return false;
        }
    }
    if (keyed) {
        key_pace->ops->take(key_pace, key, held->cost, engine->now);
    }
    learner_started(&engine->dispatch.learner, engine->now, 1);
    engine->lanes.next_tag = held->tag + 1;
    engine->demand -= engine->streaming && engine->demand != WEIR_UNLIMITED;
    return true;
}

static uint32_t flight_size(const struct engine *engine)
{
    const struct dispatch *dispatch = &engine->dispatch;
    if (receiver_in_outage(&dispatch->receiver)) {
        return 1;
    }
    if (engine->parts.sink->traits.grouping != GROUP_RUN) {
        return dispatch->capacity;
    }
    /* A run's messages start later than they are paid for, so no rate allows one. */
    bool paced = dispatch->limited || dispatch->key_limited || dispatch->receiver.ramp > 0 ||
                 learner_rate(&dispatch->learner) >= 0;
    return paced ? 1 : dispatch->run_length;
}

bool dispatch_is_quick(const struct engine *engine)
{
    return engine->parts.sink->traits.grouping == GROUP_RUN && flight_size(engine) > QUICK_RUN;
}

static int64_t next_turn(const struct lane *lane)
{
    const struct held *next = lane ? lane_next(lane) : NULL;
    return next ? next->turn : INT64_MAX;
}

/* With one slot there is nothing to gain by overtaking, so a flight takes the oldest message each
 * time. It ends when that is in a lane that it has left, the oldest of which is at *passed. */
static struct lane *lane_of_oldest(struct engine *engine, struct lane *lane, int64_t *passed)
{
    struct lane *other = next_lane(&engine->lanes);
    if (next_turn(other) < next_turn(lane)) {
        *passed = MIN(*passed, lane->serial ? next_turn(lane) : INT64_MAX);
        lane = other;
    }
    return next_turn(lane) < *passed ? lane : NULL;
}

static void fill(struct engine *engine, struct flight *flight, struct lane *lane)
{
    uint32_t most = flight_size(engine);
    bool by_age = dispatch_limit(engine) == 1 && lanes_go_by_age(engine) && !engine->in_order;
    int64_t passed = INT64_MAX;
    size_t most_bytes = engine->parts.sink->traits.most_bytes;
    size_t bytes = 0;
    while (lane && flight->end < most) {
        struct held *held = lane_next(lane);
        bool taken = false;
        if (held && !held->doomed && lane->ready.heap != &engine->lanes.paced) {
            size_t size = held->message->body.size;
            bool fits = (held->narrowed == 0 || flight->end < held->narrowed) &&
                        (most_bytes == 0 || bytes + size <= most_bytes);
            if (flight->end > 0 && (!fits || !learner_lets(engine))) {
                return;
            }
            taken = pay(engine, held);
            if (taken) {
                lanes_take(engine, held);
                flight_add(flight, held);
                most = held->narrowed > 0 ? MIN(most, held->narrowed) : most;
                bytes += size;
            }
        }
        if (!taken && engine->in_order && flight->end > 0) {
            return;
        }
        if (taken && by_age) {
            lane = lane_of_oldest(engine, lane, &passed);
        } else {
            lane = taken && lane->serial ? lane : next_lane(&engine->lanes);
        }
    }
}

static struct link *random_link(struct engine *engine, const struct list *list)
{
    struct link *link = list->first;
    for (uint64_t steps = random_below(&engine->random, list->count); steps > 0; steps--) {
        link = link->next;
    }
    return link;
}

/* An "outage" may be a stretch of bad messages, so every other probe comes from anywhere. Order
 * allows that in a loose lane, and in SQL that is rolled back. */
static void probe_afar(struct engine *engine, struct flight *flight)
{
    engine->dispatch.probe_afar = !engine->dispatch.probe_afar;
    if (!engine->dispatch.probe_afar) {
        return;
    }
    struct lane *lane = CONTAINER_OF(random_link(engine, &engine->lanes.all), struct lane, link);
    if (!lane->ready.heap || lane->ready.heap == &engine->lanes.paced) {
        return;
    }
    struct held *held = lane_next(lane);
    if (!lane->serial ||
        (engine->in_order && engine->transactional && !engine->settings->batch_handler)) {
        held = CONTAINER_OF(random_link(engine, &lane->waiting), struct held, in_line);
    }
    if (!held->doomed && held->awaits == 0 && pay(engine, held)) {
        flight->delivery.rehearsal = lane->serial && held != lane_next(lane);
        lanes_take(engine, held);
        flight_add(flight, held);
    }
}

static bool start_one(struct engine *engine)
{
    struct flight *flight = flight_new(engine);
    if (!flight) {
        return false;
    }
    if (receiver_in_outage(&engine->dispatch.receiver)) {
        probe_afar(engine, flight);
    }
    struct lane *lane = next_lane(&engine->lanes);
    if (flight->end == 0 && lane) {
        fill(engine, flight, lane);
    }
    flight_start(engine, flight);
    return true;
}

void dispatch_turn(struct engine *engine)
{
    struct dispatch *dispatch = &engine->dispatch;
    struct lanes *lanes = &engine->lanes;
    struct pace *pace = engine->parts.pace;
    engine->stats.rate_limit = pace->ops->rate(pace);
    dispatch->limited = engine->stats.rate_limit >= 0 || engine->settings->limit_store;
    dispatch->key_limited = engine->parts.key_pace->ops->limited(engine->parts.key_pace);
    dispatch->hold = WEIR_HOLD_EMPTY;
    for (size_t i = 0; i < lanes->tag_count; i++) {
        lanes->tags[i].refused = false;
    }
    while (engine->deadline == NEVER && next_lane(lanes) && may_start(engine) &&
           start_one(engine)) {
    }
    /* A turn at the limiter that cannot be used would keep other consumers waiting. */
    bool full = dispatch_running(engine) >= dispatch_limit(engine);
    for (size_t i = 0; i < lanes->tag_count; i++) {
        if (lanes->tags[i].queued && (full || !lanes->tags[i].refused)) {
            lanes->tags[i].queued = false;
            pace->ops->leave(pace, i);
        }
    }
}
