/* The ledger lists every message that is not yet safe, and is where queues and logs part ways.
 *
 * A queue's message stays listed until the broker has confirmed its acknowledgement or hand-back.
 * A log's leaves the list when it is finished, so the first one listed marks the end of the
 * finished prefix; one that is handed back stays listed, and keeps the position before it. */
#include <stdio.h>

#include "core/parts.h"

static bool shares_load(const struct held *held, struct link *neighbour)
{
    return neighbour && CONTAINER_OF(neighbour, struct held, in_segment)->load == held->load;
}

/* What its segment keeps alive only for this message's sake. A load's messages are adjacent. */
static size_t sole_weight(const struct held *held)
{
    bool shared =
        shares_load(held, held->in_segment.previous) || shares_load(held, held->in_segment.next);
    return shared ? 0 : held->load->weight;
}

bool ledger_add(struct engine *engine, struct held *held)
{
    struct segment *segment = held->segment;
    if (engine->queue && !lease_begin(engine, held)) {
        held->stage = STAGE_GONE;
        return false;
    }
    list_append(&segment->unfinished, &held->in_segment);
    segment->bytes += sole_weight(held);
    segment->permits += held->permit;
    engine->admission.permits += held->permit;
    engine->stats.held++;
    held->load->references++;
    return true;
}

static void withdraw(struct engine *engine, struct held *held, enum stage stage)
{
    lanes_leave(engine, held);
    admission_return_permit(engine, held);
    engine->leases.unsettled -= held->stage == STAGE_ACKING || held->stage == STAGE_RETURNING;
    engine->leases.unsettled += stage == STAGE_ACKING || stage == STAGE_RETURNING;
    engine->dropped += (stage == STAGE_DROPPED) - (held->stage == STAGE_DROPPED);
    held->stage = stage;
}

void ledger_forget(struct engine *engine, struct held *held)
{
    withdraw(engine, held, STAGE_GONE);
    list_remove(&held->in_line);
    heap_remove(&held->timer);
    if (held->lease) {
        heap_remove(&held->lease->timer);
    }
    held->segment->bytes -= sole_weight(held);
    list_remove(&held->in_segment);
    engine->stats.held--;
    load_release(engine, held->load);
}

void ledger_finish(struct engine *engine, struct held *held)
{
    if (!engine->queue) {
        held->segment->handled = true;
        ledger_forget(engine, held);
        return;
    }
    /* The broker keeps a key's next messages until it hears of this one. */
    bool awaited = engine->traits->ordered && held->lane && held->lane->members == 1;
    withdraw(engine, held, STAGE_ACKING);
    lease_settle(engine, held, awaited);
}

void ledger_hand_back(struct engine *engine, struct held *held, weir_duration delay)
{
    if (!engine->queue) {
        withdraw(engine, held, STAGE_DROPPED);
    } else if (held->lease->lost) {
        ledger_forget(engine, held);
    } else {
        withdraw(engine, held, STAGE_RETURNING);
        held->lease->delay = delay;
        lease_settle(engine, held, true);
    }
}

void ledger_hand_back_successors(struct engine *engine, struct held *held, weir_duration delay)
{
    struct lane *lane = held->lane;
    if (!lane || !lane->serial) {
        return;
    }
    LIST_EACH (other, &lane->waiting, struct held, in_line) {
        if (other->arrival > held->arrival && other->segment == held->segment) {
            ledger_hand_back(engine, other, delay);
        }
    }
}

bool ledger_requeue(struct engine *engine, struct held *held, bool last)
{
    const struct segment *segment = held->segment;
    bool past_halt = segment->halted_at && held->arrival > segment->halted_at->arrival;
    if (segment->state == SEGMENT_ACTIVE && !past_halt && !(held->lease && held->lease->lost)) {
        lanes_put_back(engine, held, last);
        return true;
    }
    ledger_hand_back_successors(engine, held, 0);
    ledger_hand_back(engine, held, 0);
    return false;
}

weir_duration ledger_redelivery_delay(struct engine *engine, const struct held *held)
{
    uint32_t count = MAX(held->message->receive_count, 1);
    weir_duration delay = backoff_delay(engine->settings->backoff, count, &engine->random);
    /* Brokers count in seconds, and rounding up would turn jitter into a whole one. */
    return delay > WEIR_SECONDS(1) ? delay - delay % WEIR_SECONDS(1) : delay;
}

struct label ledger_label(const struct engine *engine, const struct held *held)
{
    struct label label;
    if (engine->traits->shape == SHAPE_SINGLE) {
        snprintf(label.text, sizeof label.text, "line %llu",
                 (unsigned long long)held->message->position.detail[0]);
    } else {
        snprintf(label.text, sizeof label.text, "message %.*s", BYTES_ARG(held->message->id));
    }
    return label;
}
