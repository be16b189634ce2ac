/* How a run ends.
 *
 *   running -> stopping: nothing more is fetched or started, and what waits is handed back
 *           -> cutting:  at the deadline, what still runs is cancelled
 *           -> flushing: what ignored that is handed back, and the last calls get a moment
 *
 * The run is done in any of these phases as soon as nothing is left. */
#include "core/parts.h"

#define CUTTING_TIME WEIR_MILLIS(250)
#define FLUSHING_TIME WEIR_SECONDS(2)

void engine_stop(struct engine *engine, weir_time deadline)
{
    if (engine->phase <= PHASE_STOPPING) {
        engine->deadline = MIN(engine->deadline, MIN(deadline, NEVER - 1));
        engine->next = engine->now;
    }
}

void stop_in_good_time(struct engine *engine)
{
    if (engine->deadline == NEVER) {
        engine_stop(engine, time_after(engine->now, engine->settings->stop_timeout));
    }
}

void engine_cancel(struct engine *engine, weir_time deadline)
{
    engine->cancelled = true;
    engine_stop(engine, deadline);
}

void engine_fail(struct engine *engine, const weir_error *error)
{
    if (engine->result.status == WEIR_OK) {
        engine->result = *error;
        engine->result.status = error->status == WEIR_OK ? WEIR_IO : error->status;
    } else if (strcmp(error->message, engine->result.message) != 0) {
        log_error(engine->logger, "%s", error->message);
    }
    stop_in_good_time(engine);
}

void engine_fail_no_memory(struct engine *engine)
{
    weir_error error;
    error_no_memory(&error);
    engine_fail(engine, &error);
}

bool engine_done(const struct engine *engine, weir_error *result)
{
    if (engine->phase == PHASE_DONE && result) {
        *result = engine->result;
    }
    return engine->phase == PHASE_DONE;
}

bool engine_has_stragglers(const struct engine *engine)
{
    return engine->dispatch.abandoned.first != NULL;
}

static void enter(struct engine *engine, enum phase phase, weir_duration length)
{
    engine->phase = phase;
    engine->deadline = engine->now + length;
}

static void cut(struct engine *engine)
{
    enter(engine, PHASE_CUTTING, CUTTING_TIME);
    admission_cancel(engine);
    uint32_t count = flights_cut(engine, NULL);
    if (count > 0) {
        weir_error error;
        error_format(&error, WEIR_TIMEOUT,
                     "the stop's deadline cut %u %s short, to be delivered again; a longer "
                     "stop-timeout gives them time",
                     count, count == 1 ? "delivery" : "deliveries");
        engine_fail(engine, &error);
    }
}

void stop_begin(struct engine *engine)
{
    if (engine->phase == PHASE_RUNNING && engine->deadline != NEVER) {
        engine->phase = PHASE_STOPPING;
        LIST_EACH (segment, &engine->segments, struct segment, link) {
            segment_drain(engine, segment);
        }
    }
    if (engine->cancelled) {
        flights_abandon(engine);
    }
    if (engine->phase == PHASE_STOPPING && engine_due(engine, engine->deadline)) {
        cut(engine);
    }
    if (engine->phase == PHASE_CUTTING && engine_due(engine, engine->deadline)) {
        enter(engine, PHASE_FLUSHING, FLUSHING_TIME);
        flights_abandon(engine);
    }
}

static void report_what_is_left(struct engine *engine)
{
    uint32_t unconfirmed = engine->leases.unconfirmed;
    uint32_t hidden = 0;
    bool unstored = engine->unstored;
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        LIST_EACH (held, &segment->unfinished, struct held, in_segment) {
            unconfirmed += held->stage == STAGE_ACKING;
            hidden += engine->queue && held->stage != STAGE_ACKING;
        }
        unstored |= !engine->queue && segment->state == SEGMENT_DRAINING;
        unstored |= !engine->parts.store && positions_unbookmarked(engine, segment);
    }
    weir_error error;
    if (unconfirmed > 0) {
        error_format(&error, WEIR_TIMEOUT,
                     "%u acknowledgement%s not confirmed; the broker will deliver %s again",
                     unconfirmed, unconfirmed == 1 ? " was" : "s were",
                     unconfirmed == 1 ? "that message" : "those messages");
        engine_fail(engine, &error);
    }
    if (hidden > 0) {
        error_format(&error, WEIR_TIMEOUT,
                     "%u message%s could not be handed back, and will come again when %s out",
                     hidden, hidden == 1 ? "" : "s",
                     hidden == 1 ? "its lease runs" : "their leases run");
        engine_fail(engine, &error);
    }
    if (unstored) {
        error_format(&error, WEIR_TIMEOUT,
                     "the last position could not be stored, so some messages will come again%s%s",
                     engine->store_trouble.count > 0 ? ": " : "",
                     engine->store_trouble.count > 0 ? engine->store_trouble.error.message : "");
        engine_fail(engine, &error);
    }
}

void stop_conclude(struct engine *engine)
{
    if (engine->phase == PHASE_RUNNING) {
        return;
    }
    bool nothing_left = !engine->segments.first && dispatch_running(engine) == 0;
    if (nothing_left || (engine->phase == PHASE_FLUSHING && engine_due(engine, engine->deadline))) {
        report_what_is_left(engine);
        admission_close(engine);
        engine->phase = PHASE_DONE;
    }
}
