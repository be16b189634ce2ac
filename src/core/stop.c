/* How a run stops.
 *
 *   running -> stopping:   nothing more is fetched or started, and what is queued is nacked
 *           -> cancelling: at the deadline, what still runs is cancelled
 *           -> flushing:   what ignored that is nacked, and the last calls get a moment
 *
 * The run is done in any of these phases as soon as nothing is left. */
#include "base/error.h"
#include "core/state.h"

#define CANCELLING_TIME WEIR_MILLIS(250)
#define FLUSHING_TIME WEIR_SECONDS(2)

void engine_stop(struct engine *engine, weir_time deadline)
{
    run_stop_by(&engine->run, deadline);
}

void engine_fail_no_memory(struct engine *engine)
{
    run_fail_no_memory(&engine->run);
}

void engine_cancel(struct engine *engine, weir_time deadline)
{
    engine->cancelled = true;
    run_stop_by(&engine->run, deadline);
}

bool engine_done(const struct engine *engine, weir_error *result)
{
    bool done = engine->run.phase == PHASE_DONE;
    if (done && result) {
        *result = engine->run.result;
    }
    return done;
}

bool engine_has_stragglers(const struct engine *engine)
{
    return dispatcher_has_stragglers(engine->dispatcher);
}

static void enter(struct run *run, enum phase phase, weir_duration length)
{
    run->phase = phase;
    run->deadline = run->now + length;
}

static void cancel_all(struct engine *engine)
{
    EACH_READER (reader, engine) {
        fetcher_cancel(reader->fetcher);
    }
    uint32_t count = dispatcher_cancel(engine->dispatcher, NULL);
    if (count > 0) {
        weir_error error;
        error_format(&error, WEIR_TIMEOUT,
                     "the stop's deadline cut %u %s short, to be delivered again; a longer "
                     "stop-timeout gives them time",
                     count, count == 1 ? "delivery" : "deliveries");
        run_fail(&engine->run, &error);
    }
}

void stop_advance(struct engine *engine)
{
    struct run *run = &engine->run;
    if (run->phase == PHASE_RUNNING && run_stopping(run)) {
        run->phase = PHASE_STOPPING;
        EACH_READER (reader, engine) {
            LIST_EACH (segment, &reader->inflight.segments, struct segment, link) {
                tracker_drain(segment);
            }
        }
    }
    if (engine->cancelled) {
        dispatcher_abandon(engine->dispatcher);
    }
    if (run->phase == PHASE_STOPPING && run_due(run, run->deadline)) {
        enter(run, PHASE_CANCELLING, CANCELLING_TIME);
        cancel_all(engine);
    }
    if (run->phase == PHASE_CANCELLING && run_due(run, run->deadline)) {
        enter(run, PHASE_FLUSHING, FLUSHING_TIME);
        dispatcher_abandon(engine->dispatcher);
    }
}

void stop_conclude(struct engine *engine)
{
    struct run *run = &engine->run;
    if (run->phase == PHASE_RUNNING) {
        return;
    }
    bool nothing_left = engine->capacity.running == 0 &&
                        !engine->readers[FROM_SOURCE].inflight.segments.first &&
                        !engine->readers[FROM_STORE].inflight.segments.first;
    if (nothing_left || (run->phase == PHASE_FLUSHING && run_due(run, run->deadline))) {
        EACH_READER (reader, engine) {
            reader->tracker->ops->conclude(reader->tracker);
            fetcher_close(reader->fetcher);
        }
        run->phase = PHASE_DONE;
    }
}
