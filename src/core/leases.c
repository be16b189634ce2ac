/* A queue's side of the ledger: renewals, acknowledgements and hand-backs, in batched calls.
 *
 * - A lease is renewed at half its length, until the acknowledgement is confirmed.
 * - A renewal never shortens a lease, and never asks past the broker's limit from receipt.
 * - A hand-back waits for a renewal that is under way, which could otherwise override its delay.
 * - Each entry of a call succeeds, is tried again, or is reported, on its own. */
#include "core/parts.h"

#define ACK_LINGER WEIR_MILLIS(200)
#define URGENT_ACK_LINGER WEIR_MILLIS(2)
static const struct backoff entry_backoff = {WEIR_MILLIS(50), WEIR_SECONDS(5)};

struct call {
    struct errand errand;
    struct settlement settlement;
    weir_time sent;
    struct settlement_entry entries[];
};

static weir_duration whole_seconds(weir_duration duration)
{
    return MAX(duration - duration % WEIR_SECONDS(1), 0);
}

/* The broker's clock began at some moment of the fetch, so count from its start. */
static weir_duration time_allowed(const struct engine *engine, const struct held *held)
{
    weir_time end = time_after(held->load->started, engine->traits->longest_lease);
    return end == NEVER ? WEIR_FOREVER : whole_seconds(end - engine->now - WEIR_SECONDS(1));
}

static void extend(struct engine *engine, struct lease *lease, weir_time from, weir_duration length)
{
    lease->expires = time_after(from, length);
    if (lease->expires != NEVER) {
        heap_put(&engine->leases.due, &lease->timer, from + length / 2);
    }
}

bool lease_begin(struct engine *engine, struct held *held)
{
    held->lease = arena_take_zeroed(&held->load->fetch.parcel.arena, sizeof *held->lease);
    if (!held->lease) {
        return false;
    }
    held->lease->held = held;
    weir_duration length = engine->traits->first_lease;
    extend(engine, held->lease, engine->now, length);
    /* Time past the fetch's wait may have gone on the reply, with the lease running. */
    weir_time answered_by = time_after(held->load->started, held->load->fetch.wait);
    if (answered_by < engine->now && length != WEIR_FOREVER) {
        heap_put(&engine->leases.due, &held->lease->timer, answered_by + length / 2);
    }
    if (engine->traits->confirm_lease) {
        held->awaits |= AWAITS_LEASE;
        heap_put(&engine->leases.due, &held->lease->timer, engine->now);
    }
    return true;
}

void lease_settle(struct engine *engine, struct held *held, bool urgent)
{
    struct leases *leases = &engine->leases;
    if (held->stage == STAGE_ACKING) {
        list_append(&leases->acks, &held->in_line);
        leases->ack_at =
            MIN(leases->ack_at, engine->now + (urgent ? URGENT_ACK_LINGER : ACK_LINGER));
        return;
    }
    heap_remove(&held->lease->timer);
    if (!held->lease->renewing) {
        list_append(&leases->returns, &held->in_line);
    }
}

static void lose(struct engine *engine, struct held *held, const char *why)
{
    held->lease->lost = true;
    if (held->stage == STAGE_ACKING) {
        return; /* perhaps because it is deleted: the acknowledgement will tell */
    }
    engine->stats.lost_leases++;
    log_warning(engine->logger, "%s lost its lease, and the broker will deliver it again: %s",
                ledger_label(engine, held).text, why);
    ledger_hand_back_successors(engine, held, 0);
    if (held->stage == STAGE_OUT) {
        atomic_store_explicit(&held->message->cancelled, true, memory_order_relaxed);
    } else {
        ledger_forget(engine, held);
    }
}

static weir_duration retry_delay(struct engine *engine, struct lease *lease)
{
    return backoff_delay(entry_backoff, ++lease->failures, &engine->random);
}

static void renewed(struct engine *engine, const struct call *call,
                    const struct settlement_entry *entry)
{
    struct held *held = entry->message->held;
    struct lease *lease = held->lease;
    lease->renewing = false;
    if (held->stage == STAGE_GONE) {
        return;
    }
    if (entry->outcome == OUTCOME_DONE) {
        engine->stats.renewed++;
        lease->failures = 0;
        extend(engine, lease, call->sent, entry->duration);
        lanes_await(engine, held, AWAITS_LEASE, false);
    }
    if (held->stage == STAGE_RETURNING) {
        lease_settle(engine, held, true);
    } else if (entry->outcome == OUTCOME_AGAIN) {
        weir_duration left = MAX(lease->expires - engine->now, 0);
        weir_duration delay = retry_delay(engine, lease);
        delay = MIN(delay, MAX(left / 3, entry_backoff.first));
        heap_put(&engine->leases.later, &lease->timer, engine->now + delay);
    } else if (entry->outcome != OUTCOME_DONE) {
        lose(engine, held, call->settlement.job.error.message);
    }
}

static void settled(struct engine *engine, const struct call *call,
                    const struct settlement_entry *entry)
{
    struct held *held = entry->message->held;
    struct lease *lease = held->lease;
    bool hopeless = lease->lost || lease->expires <= engine->now ||
                    call->settlement.job.outcome == OUTCOME_FATAL;
    if (entry->outcome == OUTCOME_AGAIN && !hopeless) {
        heap_put(&engine->leases.retries, &held->timer, engine->now + retry_delay(engine, lease));
        return;
    }
    if (held->stage == STAGE_RETURNING) {
        engine->stats.returned += entry->outcome == OUTCOME_DONE;
    } else if (entry->outcome != OUTCOME_DONE) {
        engine->stats.lost_leases++;
        engine->leases.unconfirmed += engine->phase != PHASE_RUNNING;
        log_warning(engine->logger, "%s was handled but not acknowledged, and may come again: %s",
                    ledger_label(engine, held).text, call->settlement.job.error.message);
    }
    ledger_forget(engine, held);
}

static void answered(struct engine *engine, struct errand *errand)
{
    struct call *call = (struct call *)errand;
    const struct job *job = &call->settlement.job;
    size_t unanswered = 0;
    for (size_t i = 0; i < call->settlement.count; i++) {
        const struct settlement_entry *entry = &call->entries[i];
        struct load *load = entry->message->held->load;
        unanswered += entry->outcome == OUTCOME_AGAIN;
        (call->settlement.kind == SETTLE_RENEW ? renewed : settled)(engine, call, entry);
        load_release(engine, load);
    }
    if (job->outcome == OUTCOME_FATAL) {
        engine_fail(engine, &job->error);
    } else if (unanswered == call->settlement.count) {
        trouble_note(engine, &engine->leases.trouble, &job->error);
    } else {
        trouble_clear(engine, &engine->leases.trouble);
    }
    errand_free(errand);
}

static struct call *call_new(struct engine *engine, enum settlement_kind kind)
{
    size_t entries = engine->traits->settle_size * sizeof(struct settlement_entry);
    struct call *call =
        errand_new(engine, sizeof *call + entries, offsetof(struct call, settlement), answered);
    if (call) {
        call->settlement.kind = kind;
        call->settlement.entries = call->entries;
        call->sent = engine->now;
    }
    return call;
}

static bool call_has_room(const struct engine *engine, const struct call *call)
{
    return call->settlement.count < engine->traits->settle_size;
}

static void call_add(struct call *call, struct held *held, weir_duration duration)
{
    held->load->references++;
    call->entries[call->settlement.count++] =
        (struct settlement_entry){held->message, duration, OUTCOME_AGAIN};
}

static void call_send(struct engine *engine, struct call *call)
{
    if (call->settlement.count > 0) {
        engine->parts.source->ops->settle(engine->parts.source, &call->settlement);
    } else {
        errand_free(&call->errand);
    }
}

static void renew(struct engine *engine, struct call *call, struct lease *lease)
{
    weir_duration length = whole_seconds(engine->traits->lease);
    length = MIN(length, time_allowed(engine, lease->held));
    if (lease->expires <= engine->now) {
        lose(engine, lease->held, "it ran out before it could be renewed");
    } else if (engine->now + length < lease->expires + (length < engine->traits->lease)) {
        heap_put(&engine->leases.later, &lease->timer, lease->expires); /* at the broker's limit */
    } else {
        lease->renewing = true;
        call_add(call, lease->held, length);
    }
}

static void send_renewals(struct engine *engine)
{
    struct leases *leases = &engine->leases;
    for (struct heap_node *node; (node = heap_take(&leases->later, engine->now));) {
        heap_put(&leases->due, node, engine->now);
    }
    /* A call that has to be made anyway takes along the leases that are nearly due. */
    weir_time soon = time_after(engine->now, engine->traits->first_lease / 4);
    while (engine_due(engine, heap_lowest(&leases->due))) {
        struct call *call = call_new(engine, SETTLE_RENEW);
        if (!call) {
            return;
        }
        for (struct heap_node *node;
             call_has_room(engine, call) && (node = heap_take(&leases->due, soon));) {
            renew(engine, call, CONTAINER_OF(node, struct lease, timer));
        }
        call_send(engine, call);
    }
    engine_due(engine, heap_lowest(&leases->later));
}

static weir_duration hand_back_delay(const struct engine *engine, const struct held *held)
{
    weir_duration delay = MIN(held->lease->delay, engine->traits->longest_delay);
    delay = whole_seconds(time_after(delay, WEIR_SECONDS(1) - 1));
    return MIN(delay, time_allowed(engine, held));
}

/* Sends calls while at least `fewest` entries wait. */
static void flush(struct engine *engine, struct list *line, enum settlement_kind kind,
                  size_t fewest)
{
    while (line->count >= fewest) {
        struct call *call = call_new(engine, kind);
        if (!call) {
            return;
        }
        while (line->first && call_has_room(engine, call)) {
            struct held *held = LIST_SHIFT(line, struct held, in_line);
            call_add(call, held, kind == SETTLE_ACK ? 0 : hand_back_delay(engine, held));
        }
        call_send(engine, call);
    }
}

void leases_hurry(struct engine *engine)
{
    if (engine->leases.acks.first) {
        engine->leases.ack_at = MIN(engine->leases.ack_at, engine->now + URGENT_ACK_LINGER);
    }
}

void leases_turn(struct engine *engine)
{
    struct leases *leases = &engine->leases;
    if (!engine->queue) {
        return;
    }
    for (struct heap_node *node; (node = heap_take(&leases->retries, engine->now));) {
        lease_settle(engine, CONTAINER_OF(node, struct held, timer), true);
    }
    bool now = engine->deadline != NEVER || leases->ack_at <= engine->now;
    size_t waiting = leases->acks.count;
    flush(engine, &leases->acks, SETTLE_ACK, now ? 1 : engine->traits->settle_size);
    if (!leases->acks.first) {
        leases->ack_at = NEVER;
    } else if (leases->acks.count < waiting && !engine->traits->ordered) {
        leases->ack_at = engine->now + ACK_LINGER; /* those that are left have just come */
    }
    send_renewals(engine);
    flush(engine, &leases->returns, SETTLE_HAND_BACK, 1);
}
