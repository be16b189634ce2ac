/* When a run ends by itself: its input is finished or halted, or it has been idle or failing for
 * too long. */
#include "base/error.h"
#include "base/units.h"
#include "core/state.h"

const struct backoff_state *oldest_failure(const struct engine *engine)
{
    const struct backoff_state *all[] = {&fetcher_status(engine->fetcher)->backoff,
                                         &engine->tracker->backoff, &engine->store_backoff};
    const struct backoff_state *oldest = NULL;
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        if (backoff_is_failing(all[i]) && (!oldest || all[i]->since < oldest->since)) {
            oldest = all[i];
        }
    }
    return oldest;
}

static void check_outage(struct engine *engine, const char *what, weir_time since, const char *why)
{
    weir_duration max = engine->settings->max_outage;
    if (!engine->streaming && run_due(&engine->run, time_after(since, max))) {
        weir_error error;
        error_format(&error, WEIR_TIMEOUT,
                     "the %s has been failing for %s (max-outage), and nothing is lost: %s", what,
                     duration_text(max).text, why);
        run_fail(&engine->run, &error);
    }
}

static void check_outages(struct engine *engine)
{
    if (engine->source->failure.status != WEIR_OK) {
        run_fail(&engine->run, &engine->source->failure);
    }
    weir_time since = dispatcher_failing_since(engine->dispatcher);
    if (since != NEVER) {
        check_outage(engine, "sink", since, dispatcher_refusal(engine->dispatcher));
    }
    const struct backoff_state *failure = oldest_failure(engine);
    if (failure) {
        check_outage(engine, service_name(failure->service), failure->since,
                     failure->error.message);
    }
}

/* False while it is merely between fetches, or waiting for its rate or its segments. */
static bool has_nothing_to_do(struct engine *engine)
{
    if (fetcher_status(engine->fetcher)->hold == WEIR_HOLD_GATE || oldest_failure(engine)) {
        return true;
    }
    LIST_EACH (segment, &engine->inflight.segments, struct segment, link) {
        if (!segment->read.caught_up && !segment->halted_at) {
            return false;
        }
    }
    return run_due(&engine->run, engine->tracker->balanced_at);
}

static void fail_if_halted(struct engine *engine)
{
    LIST_EACH (segment, &engine->inflight.segments, struct segment, link) {
        const struct entry *entry = segment->halted_at;
        if (entry) {
            weir_error error;
            error_format(
                &error, WEIR_INVALID,
                "halted at %s, which has nowhere to go (set dead-letter to store or drop): %s",
                entry_label(&engine->inflight, entry).text, entry_reason(entry, "rejected"));
            run_fail(&engine->run, &error);
            return;
        }
    }
}

static bool has_been_idle(struct engine *engine)
{
    struct run *run = &engine->run;
    const uint32_t *at_stage = engine->inflight.at_stage;
    if (at_stage[STAGE_QUEUED] > 0 || at_stage[STAGE_ACTIVE] > 0) {
        run_note_activity(run);
        return false;
    }
    run->idle_since = MIN(run->idle_since, run->now);
    return run_due(run, time_after(run->idle_since, engine->settings->until_idle)) &&
           has_nothing_to_do(engine);
}

/* Silence from a source that is slow, or cannot be reached, says nothing of its backlog. So the
 * fetches that are open get to finish, and a failure fails the run. */
static void check_idleness(struct engine *engine)
{
    bool idle = has_been_idle(engine);
    fetcher_suspend(engine->fetcher, idle);
    if (!idle || fetcher_status(engine->fetcher)->open_fetches > 0) {
        return;
    }
    const struct backoff_state *failure = oldest_failure(engine);
    if (failure) {
        run_fail(&engine->run, &failure->error);
    }
    fail_if_halted(engine);
    run_stop(&engine->run);
}

static void check_input(struct engine *engine)
{
    size_t halted = 0;
    LIST_EACH (segment, &engine->inflight.segments, struct segment, link) {
        const struct link *first = segment->unfinished.first;
        if (segment->read.ended && !first && segment->state == SEGMENT_ACTIVE) {
            run_stop(&engine->run);
        }
        if (segment->halted_at && first == &segment->halted_at->in_segment) {
            halted++;
        }
    }
    if (halted > 0 && halted == engine->inflight.segments.count) {
        fail_if_halted(engine);
    }
}

void endings_watch(struct engine *engine)
{
    if (run_stopping(&engine->run)) {
        return;
    }
    fetcher_forget_failures(engine->fetcher);
    engine->tracker->ops->forget_failures(engine->tracker);
    check_outages(engine);
    check_input(engine);
    check_idleness(engine);
}
