/* The engine's life, and the order of a turn. */
#include <stdlib.h>
#include <weir/stream.h>

#include "core/parts.h"

struct engine *engine_new(const struct engine_parts *parts)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        return NULL;
    }
    const struct sink_traits *sink = &parts->sink->traits;
    engine->parts = *parts;
    engine->settings = parts->settings;
    engine->traits = &parts->source->traits;
    engine->logger = &parts->settings->logger;
    engine->queue = engine->traits->shape == SHAPE_QUEUE;
    engine->streaming = parts->tell_reader != NULL;
    engine->transactional = sink->transactional && parts->store;
    engine->in_order = !engine->queue && (sink->keeps_order || sink->transactional);
    engine->random = parts->seed;
    engine->inbox = (struct inbox){.hurry = parts->hurry, .user = parts->user};
    engine->began = engine->deadline = engine->idle_since = NEVER;
    engine->leases.ack_at = engine->claims.settled_at = NEVER;
    engine->stats.size = sizeof engine->stats;
    engine->stats.rate_limit = -1;
    engine->admission.trouble.party = engine->leases.trouble.party = "source";
    engine->store_trouble.party = engine->claims.trouble.party = "store";
    dispatch_init(engine);
    if (!lanes_init(engine) || !admission_init(engine)) {
        engine_free(engine);
        return NULL;
    }
    return engine;
}

void engine_free(struct engine *engine)
{
    if (!engine) {
        return;
    }
    admission_close(engine);
    LIST_EACH (load, &engine->loads, struct load, link) {
        load->references = 1;
        load_release(engine, load);
    }
    LIST_EACH (errand, &engine->errands, struct errand, link) {
        errand_free(errand);
    }
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        arena_free(&segment->arena);
        free(segment);
    }
    lanes_free(engine);
    json_parser_free(&engine->parser);
    free(engine->admission.chain.gates);
    free(engine);
}

static void set_time(struct engine *engine, weir_time now)
{
    if (engine->began == NEVER) {
        engine->began = engine->now = now;
    }
    engine->stats.held_back[engine->stats.hold] += now - engine->now;
    engine->stats.elapsed = now - engine->began;
    engine->now = now;
    engine->next = NEVER;
}

static void fire_timers(struct engine *engine)
{
    for (struct heap_node *node; (node = heap_take(&engine->timers, engine->now));) {
        lanes_await(engine, CONTAINER_OF(node, struct held, timer), AWAITS_TIMER, false);
    }
    lanes_wake(engine);
}

static void cancel_lost_segments(struct engine *engine)
{
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        if (segment->newly_lost) {
            segment->newly_lost = false;
            flights_cut(engine, segment);
        }
    }
}

weir_time engine_turn(struct engine *engine, weir_time now)
{
    if (engine->phase == PHASE_DONE) {
        return NEVER;
    }
    set_time(engine, now);
    for (struct job *job; (job = LIST_SHIFT(&engine->inbox.jobs, struct job, link));) {
        job->errand->finished(engine, job->errand);
        cancel_lost_segments(engine);
    }
    fire_timers(engine);
    flights_watch(engine);
    stop_begin(engine);
    /* Before anything starts: a process that was frozen must notice what has lapsed. */
    claims_turn(engine);
    cancel_lost_segments(engine);
    leases_turn(engine);
    do {
        letters_turn(engine);
        dispatch_turn(engine);
    } while (engine->lanes.doomed.first);
    segments_turn(engine);
    endings_watch(engine);
    admission_turn(engine);
    stop_conclude(engine);
    report_turn(engine);

    /* These may have been fed after their own part of the turn. */
    bool again = engine->inbox.jobs.first || engine->leases.returns.first;
    again |= engine_due(engine, engine->leases.ack_at);
    again |= engine_due(engine, heap_lowest(&engine->leases.retries));
    again |= engine_due(engine, heap_lowest(&engine->timers));
    again |= engine_due(engine, heap_lowest(&engine->lanes.paced));
    return again ? now : engine->next;
}

void engine_wake_gates(struct engine *engine)
{
    engine->admission.gates_asleep_until = 0;
}

void engine_set_limits(struct engine *engine, uint32_t concurrency, uint32_t max_in_flight)
{
    engine->dispatch.concurrency = concurrency;
    engine->admission.max_in_flight = max_in_flight;
    engine_wake_gates(engine);
}

void engine_checkpoint(struct engine *engine, const struct checkpoint_maker *checkpoint)
{
    struct segment *segment = segment_find(engine, checkpoint->segment);
    if (segment && segment->tenure == checkpoint->tenure &&
        checkpoint->end.at > segment->strategy.checkpoint.at) {
        segment->strategy.checkpoint = checkpoint->end;
    }
}

void engine_request(struct engine *engine, uint64_t count)
{
    engine->demand += MIN(count, WEIR_UNLIMITED - engine->demand);
}

void engine_resume(struct engine *engine)
{
    engine->awaiting_reader = false;
}

bool engine_exhausted(const struct engine *engine)
{
    const struct segment *segment = LIST_FIRST_OF(&engine->segments, struct segment, link);
    return segment && segment->ended && engine->lanes.waiting == 0 && engine->dropped == 0;
}

const weir_stats *engine_stats(const struct engine *engine)
{
    return &engine->stats;
}
