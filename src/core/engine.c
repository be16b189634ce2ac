/* Puts the components together, and gives them their turns in order. */
#include <stdlib.h>

#include "core/state.h"
#include "core/tracker/lease/lease.h"
#include "core/tracker/position/position.h"

static bool is_queue(const struct engine *engine)
{
    return engine->source->traits.shape == SHAPE_QUEUE;
}

static enum order order_of(const struct engine *engine)
{
    return engine->in_order ? ORDER_ALL : engine->settings->order;
}

static struct tracker *make_tracker(struct engine *engine, const struct engine_parts *parts,
                                    struct tracker_context context)
{
    const struct settings *settings = engine->settings;
    if (is_queue(engine)) {
        return lease_tracker_new(context, settings->backoff);
    }
    return position_tracker_new(context, (struct position_config){
                                             .name = settings->name,
                                             .claim_timeout = settings->claim_timeout,
                                             .start = parts->start,
                                             .transactional = engine->transactional,
                                             .manual = settings->progress == PROGRESS_MANUAL,
                                             .make_checkpoint = parts->make_checkpoint,
                                             .user = parts->user,
                                         });
}

static struct dispatcher *make_dispatcher(struct engine *engine, const struct engine_parts *parts)
{
    const struct settings *settings = engine->settings;
    bool retries_dead_letters = is_queue(engine) && engine->source->traits.ends;
    return dispatcher_new((struct dispatcher_config){
        .run = &engine->run,
        .inflight = &engine->inflight,
        .scheduler = engine->scheduler,
        .deadletter = engine->deadletter,
        .sink = parts->sink,
        .rate_limit = parts->rate_limit,
        .key_rate_limit = parts->key_rate_limit,
        .concurrency = settings->concurrency,
        .batch = settings->batch,
        .attempts = settings->attempts,
        .backoff = settings->backoff,
        .timeout = settings->timeout,
        .on_demand = engine->streaming,
        .shared_limit = settings->limit_store != NULL,
        .in_order = engine->in_order,
        .transactional = engine->transactional,
        .can_roll_back = engine->in_order && engine->transactional && !settings->batch_handler,
        .detects_outages = !retries_dead_letters,
    });
}

static struct fetcher *make_fetcher(struct engine *engine, const struct engine_parts *parts)
{
    const struct settings *settings = engine->settings;
    return fetcher_new((struct fetcher_config){
        .run = &engine->run,
        .inflight = &engine->inflight,
        .scheduler = engine->scheduler,
        .deadletter = engine->deadletter,
        .source = engine->source,
        .rate_limit = parts->rate_limit,
        .policy = is_queue(engine) ? &queue_fetch_policy : &log_fetch_policy,
        .admission = {.gates = parts->gates,
                      .gate_count = parts->gate_count,
                      .lock = parts->lock_gates,
                      .unlock = parts->unlock_gates,
                      .mode = engine->streaming ? WEIR_MODE_AUTO : settings->mode,
                      .only_limit = engine->streaming,
                      .max_wait = settings->max_wait},
        .classifier = {.key = settings->key,
                       .tag = settings->tag,
                       .cost = settings->cost,
                       .filter = settings->filter,
                       .tags = parts->rate_limit->tags,
                       .tag_count = parts->rate_limit->tag_count,
                       .max_message_size = settings->max_message_size,
                       .needs_json = engine->source->traits.json},
        .batch = settings->batch,
        .max_in_flight = settings->max_in_flight,
        .max_bytes = settings->max_bytes,
        .poll_time = settings->poll_time,
        .poll_period = settings->poll_period,
        .until_idle = settings->until_idle,
        .backoff = settings->backoff,
        .unmatched = settings->unmatched,
        .overflow = settings->overflow,
        .always_poll_max = settings->mode == WEIR_MODE_ALWAYS_POLL_MAX_MESSAGES,
        .segment_order = order_of(engine) == ORDER_ALL,
        .user = parts->user,
        .shares_gates = parts->shares_gates,
        .tell_reader = parts->tell_reader,
    });
}

/* False without memory. */
static bool make_components(struct engine *engine, const struct engine_parts *parts)
{
    const struct settings *settings = engine->settings;
    struct scheduler_config scheduling = {.order = order_of(engine),
                                          .tag_count = parts->rate_limit->tag_count,
                                          .prefers_oldest = !is_queue(engine)};
    engine->scheduler = scheduler_new(&engine->run, &engine->inflight, scheduling);
    struct tracker_context context = {.run = &engine->run,
                                      .inflight = &engine->inflight,
                                      .scheduler = engine->scheduler,
                                      .source = engine->source,
                                      .store = parts->store,
                                      .store_backoff = &engine->store_backoff};
    struct deadletter_config dead_letters = {.policy = settings->dead_letter,
                                             .keeps_order = settings->order != ORDER_NONE,
                                             .marks_seen =
                                                 is_queue(engine) && engine->transactional};
    engine->tracker = make_tracker(engine, parts, context);
    engine->deadletter = deadletter_new(context, dead_letters);
    engine->dispatcher = make_dispatcher(engine, parts);
    engine->fetcher = make_fetcher(engine, parts);
    return engine->scheduler && engine->tracker && engine->deadletter && engine->dispatcher &&
           engine->fetcher;
}

struct engine *engine_new(const struct engine_parts *parts)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        return NULL;
    }
    const struct settings *settings = parts->settings;
    const struct sink_traits *sink = &parts->sink->traits;
    engine->settings = settings;
    engine->source = parts->source;
    engine->streaming = parts->tell_reader != NULL;
    engine->transactional = sink->transactional && parts->store;
    engine->in_order = !is_queue(engine) && (sink->keeps_order || sink->transactional);
    engine->began = NEVER;
    engine->store_backoff.service = SERVICE_STORE;
    engine->inflight.counts_lines = parts->source->traits.shape == SHAPE_SINGLE;
    run_init(&engine->run, &settings->logger, settings->stop_timeout, parts->seed);
    engine->run.inbox = (struct inbox){.hurry = parts->hurry, .user = parts->user};
    if (!make_components(engine, parts)) {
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
    fetcher_free(engine->fetcher);
    dispatcher_free(engine->dispatcher);
    deadletter_free(engine->deadletter);
    if (engine->tracker) {
        engine->tracker->ops->free(engine->tracker);
    }
    scheduler_free(engine->scheduler);
    inflight_free(&engine->inflight);
    run_free(&engine->run);
    free(engine);
}

static void set_time(struct engine *engine, weir_time now)
{
    struct run *run = &engine->run;
    if (engine->began == NEVER) {
        engine->began = run->now = now;
    }
    run->stats.held_back[run->stats.hold] += now - run->now;
    run->stats.elapsed = now - engine->began;
    run->now = now;
    run->next_turn = NEVER;
}

static void cancel_lost_segments(struct engine *engine)
{
    for (struct segment *segment; (segment = tracker_next_lost(engine->tracker));) {
        dispatcher_cancel(engine->dispatcher, segment);
    }
}

static void take_finished_jobs(struct engine *engine)
{
    for (struct job *job; (job = LIST_SHIFT(&engine->run.inbox.jobs, struct job, link));) {
        job->op->done(job->op->owner, job->op);
        /* Now, or a delivery of that segment that ends in this turn would spend an attempt. */
        cancel_lost_segments(engine);
    }
}

static void start_deliveries(struct engine *engine)
{
    do {
        deadletter_turn(engine->deadletter);
        dispatcher_turn(engine->dispatcher);
    } while (scheduler_next_failed(engine->scheduler));
    engine->capacity = dispatcher_capacity(engine->dispatcher);
}

static void write_progress(struct engine *engine)
{
    LIST_EACH (segment, &engine->inflight.segments, struct segment, link) {
        deadletter_segment_turn(engine->deadletter, segment);
        segment->tracker->ops->segment_turn(segment->tracker, segment);
    }
}

/* A turn goes against the flow of messages, so that what each step frees the next can use. */
weir_time engine_turn(struct engine *engine, weir_time now)
{
    struct run *run = &engine->run;
    struct tracker *tracker = engine->tracker;
    if (run->phase == PHASE_DONE) {
        return NEVER;
    }
    set_time(engine, now);
    take_finished_jobs(engine);
    scheduler_turn(engine->scheduler);
    dispatcher_watch(engine->dispatcher);
    stop_advance(engine);
    tracker->ops->turn(tracker); /* a process that was frozen must notice what has lapsed */
    cancel_lost_segments(engine);
    start_deliveries(engine);
    write_progress(engine);
    endings_watch(engine);
    fetcher_turn(engine->fetcher, &engine->capacity);
    stop_conclude(engine);
    report_turn(engine);

    if (tracker->ops->end_turn) {
        tracker->ops->end_turn(tracker, fetcher_status(engine->fetcher)->hold == WEIR_HOLD_MEMORY);
    }
    if (run->inbox.jobs.first || run_due(run, scheduler_next_timer(engine->scheduler))) {
        run_again(run);
    }
    return run->next_turn;
}

void engine_wake_gates(struct engine *engine)
{
    fetcher_wake(engine->fetcher);
}

void engine_set_limits(struct engine *engine, uint32_t concurrency, uint32_t max_in_flight)
{
    dispatcher_set_concurrency(engine->dispatcher, concurrency);
    fetcher_set_max_in_flight(engine->fetcher, max_in_flight);
}

void engine_checkpoint(struct engine *engine, const struct checkpoint_maker *checkpoint)
{
    position_tracker_checkpoint(engine->tracker, checkpoint);
}

void engine_request(struct engine *engine, uint64_t count)
{
    dispatcher_add_demand(engine->dispatcher, count);
}

void engine_resume(struct engine *engine)
{
    fetcher_resume(engine->fetcher);
}

bool engine_exhausted(const struct engine *engine)
{
    const struct inflight *inflight = &engine->inflight;
    const struct segment *segment = LIST_FIRST_OF(&inflight->segments, struct segment, link);
    return segment && segment->read.ended && inflight->at_stage[STAGE_QUEUED] == 0 &&
           inflight->at_stage[STAGE_DROPPED] == 0;
}

const char *engine_check(const struct engine *engine)
{
    const char *wrong[] = {inflight_check(&engine->inflight), scheduler_check(engine->scheduler),
                           dispatcher_check(engine->dispatcher), fetcher_check(engine->fetcher)};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        if (wrong[i]) {
            return wrong[i];
        }
    }
    return NULL;
}
