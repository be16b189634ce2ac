/* The statistics, and what holds the consumer back: the first thing, going from the sink towards
 * the source, that keeps the next message from starting. */
#include "base/text.h"
#include "core/parts.h"

#define BUSIEST_KEYS 10

void report_latency(weir_latency *latency, weir_duration duration, uint32_t count)
{
    static const int16_t millis[WEIR_LATENCY_BUCKETS - 1] = {
        5, 10, 25, 50, 75, 100, 250, 500, 750, 1000, 2500, 5000, 7500, 10000};
    size_t bucket = 0;
    while (bucket < COUNT_OF(millis) && duration > WEIR_MILLIS(millis[bucket])) {
        bucket++;
    }
    latency->buckets[bucket] += count;
    latency->sum += duration * count;
}

/* A poll that follows a full one is waiting for the network, not for messages, unless it lasts. */
static weir_hold hold_of_open_fetch(struct engine *engine)
{
    const struct admission *admission = &engine->admission;
    const struct load *oldest = LIST_FIRST_OF(&admission->open, struct load, link);
    weir_duration usual = (weir_duration)(admission->round_trip * 4e9) + WEIR_MILLIS(250);
    bool more = admission->plentiful || engine->stats.fetches == 0;
    return more && !engine_due(engine, oldest->started + usual) ? WEIR_HOLD_FETCH : WEIR_HOLD_EMPTY;
}

static weir_hold hold_at_source(struct engine *engine, const char **detail)
{
    const struct admission *admission = &engine->admission;
    const struct segment *segment = LIST_FIRST_OF(&engine->segments, struct segment, link);
    if (admission->trouble.count > 0) {
        *detail = admission->trouble.error.message;
        return WEIR_HOLD_FETCH;
    }
    if (admission->hold == WEIR_HOLD_MEMORY || admission->hold == WEIR_HOLD_DEMAND) {
        return admission->open.first ? hold_of_open_fetch(engine) : admission->hold;
    }
    if (engine->lanes.waiting > 0 || (segment && segment->halted_at)) {
        return WEIR_HOLD_KEY;
    }
    if (*admission->blocker) {
        *detail = admission->blocker;
        return WEIR_HOLD_TRANSACTION;
    }
    if (admission->open.first) {
        return hold_of_open_fetch(engine);
    }
    if (!segment || segment->state != SEGMENT_ACTIVE) {
        *detail = engine->claims.owner;
        return engine->traits->shape == SHAPE_PARTITIONED ? WEIR_HOLD_FETCH : WEIR_HOLD_STORE;
    }
    *detail = admission->hold == WEIR_HOLD_GATE ? admission->gate : "";
    return admission->hold;
}

static weir_hold hold_now(struct engine *engine, const char **detail)
{
    const struct dispatch *dispatch = &engine->dispatch;
    uint32_t running = dispatch_running(engine);
    const struct trouble *trouble = trouble_oldest(engine);
    bool full = running >= dispatch_limit(engine);
    if (trouble && trouble != &engine->admission.trouble && running == 0) {
        *detail = trouble->error.message;
        return trouble == &engine->leases.trouble ? WEIR_HOLD_FETCH : WEIR_HOLD_STORE;
    }
    if (dispatch->hold == WEIR_HOLD_RECEIVER) {
        *detail = dispatch->refusal;
        return engine->transactional ? WEIR_HOLD_STORE : WEIR_HOLD_RECEIVER;
    }
    if (dispatch->hold == WEIR_HOLD_RATE || dispatch->hold == WEIR_HOLD_DEMAND) {
        return dispatch->hold;
    }
    if (running > 0 && (engine->in_order || (full && engine->transactional))) {
        bool sql = engine->transactional && !engine->settings->batch_handler;
        return sql ? WEIR_HOLD_STORE : WEIR_HOLD_RECEIVER;
    }
    if (full || (running > 0 && engine->deadline != NEVER)) {
        return WEIR_HOLD_CONCURRENCY;
    }
    return hold_at_source(engine, detail);
}

static void count_segments(struct engine *engine)
{
    weir_stats *stats = &engine->stats;
    uint64_t (*measure)(const struct position *) = engine->parts.source->ops->measure;
    stats->segments = 0;
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        stats->segments += segment->state == SEGMENT_ACTIVE && !engine->queue;
        if (measure && segment->state != SEGMENT_CLAIMING) {
            struct position consumed = positions_consumed(segment);
            stats->input_done = measure(&consumed);
        }
    }
}

void report_turn(struct engine *engine)
{
    weir_stats *stats = &engine->stats;
    const char *detail = "";
    stats->hold = hold_now(engine, &detail);
    if (strncmp(stats->hold_detail, detail, sizeof stats->hold_detail - 1) != 0) {
        text_printable(stats->hold_detail, sizeof stats->hold_detail, bytes_of(detail));
    }
    stats->ready = engine->deadline == NEVER && !trouble_oldest(engine);
    stats->running = dispatch_running(engine);
    stats->parked = engine->lanes.parked;
    stats->concurrency = engine->streaming ? 0 : dispatch_limit(engine);
    double learned = learner_rate(&engine->dispatch.learner) * engine->admission.cost;
    if (learned >= 0 && (stats->rate_limit < 0 || learned < stats->rate_limit)) {
        stats->rate_limit = learned;
    }
    count_segments(engine);
}

static const char *state_of(const struct engine *engine, const struct segment *segment)
{
    if (segment->state != SEGMENT_ACTIVE) {
        return segment->state == SEGMENT_CLAIMING ? "claiming" : "leaving";
    }
    if (segment->halted_at || segment->crowded_until > engine->now) {
        return "halted";
    }
    return segment->caught_up && !segment->unfinished.first ? "idle" : "active";
}

static void describe_segments(const struct engine *engine, struct buffer *out)
{
    const struct segment *previous = NULL;
    for (size_t i = 0; !engine->queue && i < engine->segments.count; i++) {
        const struct segment *next = NULL; /* by id, since the list keeps turning */
        LIST_EACH (segment, &engine->segments, struct segment, link) {
            if ((!previous || segment->range.id > previous->range.id) &&
                (!next || segment->range.id < next->range.id)) {
                next = segment;
            }
        }
        if (next) {
            buffer_format(out,
                          "%s{\"id\":%u,\"mask\":%u,\"position\":%lld,\"held\":%zu,"
                          "\"state\":\"%s\"}",
                          previous ? "," : "", next->range.id, next->range.mask,
                          (long long)next->strategy.stored.at, next->unfinished.count,
                          state_of(engine, next));
            previous = next;
        }
    }
}

static void describe_keys(const struct engine *engine, struct buffer *out)
{
    const struct lane *busiest[BUSIEST_KEYS + 1];
    size_t count = 0;
    LIST_EACH (lane, &engine->lanes.all, struct lane, link) {
        size_t at = count;
        if (lane->entry.key.size == 0) {
            continue;
        }
        for (; at > 0 && busiest[at - 1]->members < lane->members; at--) {
            busiest[at] = busiest[at - 1];
        }
        busiest[at] = lane;
        count = MIN(count + 1, BUSIEST_KEYS);
    }
    for (size_t i = 0; i < count; i++) {
        weir_bytes key = busiest[i]->entry.key;
        buffer_add_text(out, i > 0 ? ",{\"key\":" : "{\"key\":");
        json_write_string(out, (weir_bytes){key.data, MIN(key.size, 200)});
        buffer_format(out, ",\"held\":%u,\"throttled\":%s}", busiest[i]->members,
                      busiest[i]->ready.heap == &engine->lanes.paced ? "true" : "false");
    }
}

void engine_describe(const struct engine *engine, struct buffer *out)
{
    buffer_add_text(out, "\"segments\":[");
    describe_segments(engine, out);
    buffer_add_text(out, "],\"keys\":[");
    describe_keys(engine, out);
    buffer_add_char(out, ']');
}
