/* A segment's life: claimed, active, and then drained or lost. It is freed only when nothing refers
 * to it, and is not claimed again before that, so two tenures never overlap in one process. */
#include <stdlib.h>

#include "core/parts.h"

struct segment *segment_new(struct engine *engine, struct segment_range range)
{
    struct segment *segment = calloc(1, sizeof *segment);
    if (!segment) {
        engine_fail_no_memory(engine);
        return NULL;
    }
    segment->range = range;
    segment->tenure = ++engine->claims.tenures;
    segment->renewed_at = engine->now;
    segment->drain_by = NEVER;
    segment->replay_until = INT64_MIN;
    list_append(&engine->segments, &segment->link);
    return segment;
}

void segment_activate(struct engine *engine, struct segment *segment, struct position position)
{
    bool manual = engine->settings->progress == PROGRESS_MANUAL;
    segment->state = SEGMENT_ACTIVE;
    segment->cursor = position;
    segment->bookmarked = position.at;
    segment->written_at = engine->now;
    segment->strategy = (struct strategy){
        .ops = manual ? &manual_strategy : &batch_strategy,
        .stored = position,
        .maker = {engine->parts.make_checkpoint, engine->parts.user, segment->range.id,
                  segment->tenure, position},
    };
    segment->strategy.ops->segment_claimed(&segment->strategy);
    engine->idle_since = NEVER;
    if (engine->phase != PHASE_RUNNING) {
        segment_drain(engine, segment);
    }
}

struct segment *segment_find(const struct engine *engine, uint32_t id)
{
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        if (segment->range.id == id) {
            return segment;
        }
    }
    return NULL;
}

static void hand_back_waiting(struct engine *engine, struct segment *segment, int64_t after)
{
    uint32_t count = 0;
    LIST_EACH (held, &segment->unfinished, struct held, in_segment) {
        if (held->stage == STAGE_WAITING && held->arrival > after) {
            ledger_hand_back(engine, held, 0);
            count++;
        }
    }
    if (count > 0 && engine->traits->unrepeatable) {
        log_warning(engine->logger,
                    "%u %s read but not delivered, and this input cannot be read again", count,
                    count == 1 ? "message was" : "messages were");
    }
}

void segment_drain(struct engine *engine, struct segment *segment)
{
    if (segment->state == SEGMENT_ACTIVE) {
        segment->state = SEGMENT_DRAINING;
        segment->strategy.ops->abort(&segment->strategy);
        hand_back_waiting(engine, segment, INT64_MIN);
    }
}

void segment_lose(struct engine *engine, struct segment *segment, const char *why)
{
    if (segment->state != SEGMENT_ACTIVE && segment->state != SEGMENT_DRAINING) {
        return;
    }
    if (why) {
        log_warning(engine->logger, "gave up segment %u: %s", segment->range.id, why);
    }
    struct strategy *strategy = &segment->strategy;
    struct position consumed = positions_consumed(segment);
    engine->unstored |= engine->deadline != NEVER && !engine->transactional &&
                        strategy->ops->batch_commit(strategy, &consumed).at > strategy->stored.at;
    strategy->ops->abort(strategy);
    segment->state = SEGMENT_LOST;
    segment->bookmarked = INT64_MAX;
    segment->newly_lost = true;
    hand_back_waiting(engine, segment, INT64_MIN);
}

void segment_halt(struct engine *engine, struct held *held)
{
    struct segment *segment = held->segment;
    const char *reason = held->message->reason;
    log_error(engine->logger, "segment %u halts at %s, since there is no dead-letter store: %s",
              segment->range.id, ledger_label(engine, held).text, reason ? reason : "rejected");
    if (!segment->halted_at || held->arrival < segment->halted_at->arrival) {
        segment->halted_at = held;
    }
    hand_back_waiting(engine, segment, held->arrival);
    ledger_hand_back(engine, held, 0);
}

void segment_free(struct engine *engine, struct segment *segment)
{
    LIST_EACH (held, &segment->unfinished, struct held, in_segment) {
        ledger_forget(engine, held);
    }
    list_remove(&segment->link);
    arena_free(&segment->arena);
    free(segment);
}

void segments_turn(struct engine *engine)
{
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        if (segment->state != SEGMENT_CLAIMING && positions_turn(engine, segment)) {
            segment_free(engine, segment);
            engine->claims.settled_at = NEVER;
            /* Look again soon: it may be ours to claim afresh, or the source may be waiting. */
            engine->claims.survey_at = MIN(engine->claims.survey_at, engine->now + WEIR_MILLIS(50));
            engine->next = engine->now;
        }
    }
}
