/* When a run ends by itself: its input is finished or halted, or it has been idle or failing for
 * too long. */
#include "base/units.h"
#include "core/parts.h"

static void check_outage(struct engine *engine, const char *what, weir_time since, const char *why)
{
    weir_duration longest = engine->settings->max_outage;
    if (!engine->streaming && engine_due(engine, time_after(since, longest))) {
        weir_error error;
        error_format(&error, WEIR_TIMEOUT,
                     "the %s has been failing for %s (max-outage), and nothing is lost: %s", what,
                     duration_text(longest).text, why);
        engine_fail(engine, &error);
    }
}

static void check_outages(struct engine *engine)
{
    const struct receiver *receiver = &engine->dispatch.receiver;
    const struct trouble *trouble = trouble_oldest(engine);
    if (engine->parts.source->failure.status != WEIR_OK) {
        engine_fail(engine, &engine->parts.source->failure);
    }
    if (receiver->refused_at == engine->now) { /* between refusals, nothing is known */
        check_outage(engine, "sink", receiver->troubled_since, engine->dispatch.refusal);
    }
    if (trouble) {
        check_outage(engine, trouble->party, trouble->since, trouble->error.message);
    }
}

/* Not merely between fetches, or waiting for its rate or its segments. */
static bool has_nothing_to_do(struct engine *engine)
{
    if (engine->admission.hold == WEIR_HOLD_GATE || trouble_oldest(engine)) {
        return true;
    }
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        if (!segment->caught_up && !segment->halted_at) {
            return false;
        }
    }
    return engine_due(engine, engine->claims.settled_at);
}

static void fail_if_halted(struct engine *engine)
{
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        const struct held *held = segment->halted_at;
        if (held) {
            weir_error error;
            error_format(
                &error, WEIR_INVALID,
                "halted at %s, which has nowhere to go (set dead-letter to store or drop): %s",
                ledger_label(engine, held).text,
                held->message->reason ? held->message->reason : "rejected");
            engine_fail(engine, &error);
            return;
        }
    }
}

static void check_idleness(struct engine *engine)
{
    if (engine->stats.held > engine->leases.unsettled + engine->dropped) {
        engine->idle_since = NEVER;
        return;
    }
    engine->idle_since = MIN(engine->idle_since, engine->now);
    if (engine_due(engine, time_after(engine->idle_since, engine->settings->until_idle)) &&
        has_nothing_to_do(engine)) {
        /* Silence from a source that cannot be reached says nothing of its backlog. */
        const struct trouble *trouble = trouble_oldest(engine);
        if (trouble) {
            engine_fail(engine, &trouble->error);
        }
        fail_if_halted(engine);
        stop_in_good_time(engine);
    }
}

static void check_input(struct engine *engine)
{
    size_t halted = 0;
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        if (segment->ended && !segment->unfinished.first && segment->state == SEGMENT_ACTIVE) {
            stop_in_good_time(engine);
        }
        halted +=
            segment->halted_at && segment->unfinished.first == &segment->halted_at->in_segment;
    }
    if (halted > 0 && halted == engine->segments.count) {
        fail_if_halted(engine);
    }
}

void endings_watch(struct engine *engine)
{
    if (engine->deadline == NEVER) {
        troubles_lapse(engine);
        check_outages(engine);
        check_input(engine);
        check_idleness(engine);
    }
}
