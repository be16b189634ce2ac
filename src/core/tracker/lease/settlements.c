/* Renewals, acknowledgements and nacks, in batched calls to the broker.
 *
 * - A lease is renewed at half its length, until the acknowledgement is confirmed.
 * - A renewal never shortens a lease, and never asks past the broker's limit from receipt.
 * - A nack waits for a renewal that is under way, which could otherwise override its delay.
 * - Each entry of a call succeeds, is tried again, or is reported, on its own. */
#include <assert.h>

#include "core/tracker/lease/state.h"

#define ACK_LINGER WEIR_MILLIS(200)
#define URGENT_ACK_LINGER WEIR_MILLIS(2)
static const struct backoff entry_backoff = {WEIR_MILLIS(50), WEIR_SECONDS(5)};

struct settlement_op {
    struct op op;
    struct settlement settlement;
    weir_time sent;
    struct settlement_entry entries[];
};

static weir_duration whole_seconds(weir_duration duration)
{
    return MAX(duration - duration % WEIR_SECONDS(1), 0);
}

/* How much longer the broker will keep it hidden. Its clock began at some moment of the fetch, so
 * this counts from the fetch's start. */
static weir_duration time_allowed(const struct lease_tracker *self, const struct entry *entry)
{
    weir_time end = time_after(entry->page->started, self->traits->max_lease);
    return end == NEVER ? WEIR_FOREVER : whole_seconds(end - self->run->now - WEIR_SECONDS(1));
}

static void extend(struct lease_tracker *self, struct lease *lease, weir_time from,
                   weir_duration length)
{
    lease->expires = time_after(from, length);
    if (lease->expires != NEVER) {
        heap_put(&self->renewals, &lease->timer, from + length / 2);
    }
}

void lease_start(struct lease_tracker *self, struct lease *lease)
{
    const struct page *page = lease->entry->page;
    weir_duration length = self->traits->first_lease;
    weir_time now = self->run->now;
    extend(self, lease, now, length);
    /* If the fetch outlasted its wait, the reply was slow, and the lease was already running. */
    weir_time answered_by = time_after(page->started, page->fetch.wait);
    if (answered_by < now && length != WEIR_FOREVER) {
        heap_put(&self->renewals, &lease->timer, answered_by + length / 2);
    }
    if (self->traits->confirm_lease) {
        scheduler_block(self->tracker.context.scheduler, lease->entry, WAIT_LEASE);
        heap_put(&self->renewals, &lease->timer, now);
    }
}

void lease_settle(struct lease_tracker *self, struct entry *entry, bool urgent)
{
    assert(!entry->link.list);
    if (entry->stage == STAGE_ACKING) {
        weir_duration linger = urgent ? URGENT_ACK_LINGER : ACK_LINGER;
        list_append(&self->acks, &entry->link);
        self->ack_at = MIN(self->ack_at, self->run->now + linger);
        return;
    }
    assert(entry->stage == STAGE_NACKING);
    heap_remove(&entry->lease->timer);
    if (!entry->lease->renewing) {
        list_append(&self->nacks, &entry->link);
    }
}

void lease_forget(struct lease_tracker *self, struct entry *entry)
{
    if (self->traits->segmented) {
        queue_claims_remove(self, entry);
    }
    scheduler_remove(self->tracker.context.scheduler, entry);
    list_remove(&entry->link);
    heap_remove(&entry->timer);
    heap_remove(&entry->lease->timer);
    entry_remove(entry);
}

void lease_let_go(struct lease_tracker *self, struct entry *entry)
{
    assert(entry->lease_lost && entry->stage <= STAGE_ACTIVE);
    self->run->stats.lost_leases++;
    if (entry->stage == STAGE_ACTIVE) {
        atomic_store_explicit(&entry->message->cancelled, true, memory_order_relaxed);
    } else {
        tracker_nack(entry, 0);
    }
}

static void lose(struct lease_tracker *self, struct entry *entry, const char *why)
{
    entry->lease_lost = true;
    if (entry->stage == STAGE_ACKING) {
        return; /* perhaps because it is deleted: the acknowledgement will tell */
    }
    log_warning(self->run->logger, "%s lost its lease, and the %s will deliver it again: %s",
                entry_label(entry).text, lessor(self), why);
    tracker_nack_successors(entry, 0);
    lease_let_go(self, entry);
}

void lease_drop_old_generation(struct lease_tracker *self)
{
    assert(self->traits->holds);
    self->generation = self->tracker.context.source->generation;
    uint32_t count = 0;
    LIST_EACH (entry, &self->segment.unfinished, struct entry, in_segment) {
        if (entry->page->fetch.generation < self->generation && entry->stage <= STAGE_ACTIVE &&
            !entry->lease_lost) {
            entry->lease_lost = true;
            heap_remove(&entry->lease->timer);
            lease_let_go(self, entry);
            count++;
        }
    }
    if (count > 0) {
        log_warning(self->run->logger,
                    "the broker has taken back %u message%s, and will deliver %s again", count,
                    count == 1 ? "" : "s", count == 1 ? "it" : "them");
    }
}

static weir_duration call_retry_delay(struct lease_tracker *self, struct lease *lease)
{
    return backoff_delay(entry_backoff, ++lease->failures, &self->run->random);
}

static void on_renewal(struct lease_tracker *self, const struct settlement_op *call,
                       const struct settlement_entry *result)
{
    struct entry *entry = result->message->entry;
    struct lease *lease = entry->lease;
    weir_time now = self->run->now;
    assert(lease->renewing);
    lease->renewing = false;
    if (entry->stage == STAGE_GONE) {
        return;
    }
    if (result->outcome == OUTCOME_DONE) {
        self->run->stats.renewed++;
        lease->failures = 0;
        extend(self, lease, call->sent, result->duration);
        scheduler_unblock(self->tracker.context.scheduler, entry, WAIT_LEASE);
    }
    if (entry->stage == STAGE_NACKING) {
        lease_settle(self, entry, true);
    } else if (result->outcome == OUTCOME_AGAIN) {
        weir_duration left = MAX(lease->expires - now, 0);
        weir_duration delay = call_retry_delay(self, lease);
        delay = MIN(delay, MAX(left / 3, entry_backoff.first));
        heap_put(&self->later, &lease->timer, now + delay);
    } else if (result->outcome != OUTCOME_DONE) {
        lose(self, entry, call->settlement.job.error.message);
    }
}

static void on_ack_or_nack(struct lease_tracker *self, const struct settlement_op *call,
                           const struct settlement_entry *result)
{
    struct run *run = self->run;
    struct entry *entry = result->message->entry;
    const struct job *job = &call->settlement.job;
    /* A segmented queue has no broker to take a message back, so it must hear of each. */
    bool taken_back = entry->lease_lost && !self->traits->segmented;
    bool hopeless =
        taken_back || entry->lease->expires <= run->now || job->outcome == OUTCOME_FATAL;
    if (result->outcome == OUTCOME_AGAIN && !hopeless) {
        heap_put(&self->retries, &entry->timer, run->now + call_retry_delay(self, entry->lease));
        return;
    }
    if (entry->stage == STAGE_ACKING && result->outcome == OUTCOME_DONE &&
        entry_is_from_store(entry)) {
        run_count_waiting(run, -1);
    }
    if (entry->stage == STAGE_NACKING && result->outcome == OUTCOME_DONE && !result->rejected &&
        !entry_is_from_store(entry)) {
        run->stats.returned++;
    } else if (entry->stage == STAGE_ACKING && result->outcome != OUTCOME_DONE) {
        run->stats.lost_leases++;
        if (run->phase != PHASE_RUNNING) {
            self->unconfirmed++;
        }
        log_warning(run->logger, "%s was handled but not acknowledged, and may come again: %s",
                    entry_label(entry).text, job->error.message);
    }
    lease_forget(self, entry);
}

static void on_settlement(void *owner, struct op *op)
{
    struct lease_tracker *self = owner;
    const struct settlement_op *call = (struct settlement_op *)op;
    const struct job *job = &call->settlement.job;
    bool answered = false;
    for (size_t i = 0; i < call->settlement.count; i++) {
        const struct settlement_entry *result = &call->entries[i];
        struct page *page = result->message->entry->page;
        if (result->outcome != OUTCOME_AGAIN) {
            answered = true;
        }
        if (call->settlement.kind == SETTLE_RENEW) {
            on_renewal(self, call, result);
        } else {
            on_ack_or_nack(self, call, result);
        }
        page_unref(page);
    }
    if (job->outcome == OUTCOME_FATAL) {
        run_fail(self->run, &job->error);
    } else if (answered) {
        backoff_succeeded(self->run, &self->tracker.backoff);
    } else {
        backoff_failed(self->run, &self->tracker.backoff, &job->error);
    }
    op_free(op);
}

static struct settlement_op *call_new(struct lease_tracker *self, enum settlement_kind kind)
{
    size_t entries = self->traits->settle_size * sizeof(struct settlement_entry);
    struct settlement_op *call =
        op_new(self->run, sizeof *call + entries, offsetof(struct settlement_op, settlement),
               on_settlement, self);
    if (call) {
        call->settlement.kind = kind;
        call->settlement.entries = call->entries;
        call->sent = self->run->now;
    }
    return call;
}

static bool call_has_room(const struct lease_tracker *self, const struct settlement_op *call)
{
    return call->settlement.count < self->traits->settle_size;
}

static void call_add(struct settlement_op *call, struct entry *entry, weir_duration duration)
{
    struct wait_state wait = {0};
    const char *reason = NULL;
    if (call->settlement.kind == SETTLE_NACK) {
        wait = entry_wait_state(entry, call->sent);
        wait.group_delay = entry->lease->nack_delay;
        /* It keeps its turn, or the probes of a failing key could pass it over for ever. */
        if (entry->schedule.fresh && wait.delay == 0) {
            wait.delay = -1;
        }
        reason = entry->lease->abandoned ? NULL : entry->message->reason;
    }
    page_ref(entry->page);
    call->entries[call->settlement.count++] =
        (struct settlement_entry){.message = entry->message,
                                  .duration = duration,
                                  .wait = wait,
                                  .reason = reason,
                                  .rejected = entry->lease->rejected,
                                  .holds_key = entry->lease->holds_key,
                                  .waits = entry->lease->waits,
                                  .outcome = OUTCOME_AGAIN};
}

static void call_send(struct lease_tracker *self, struct settlement_op *call)
{
    struct source *source = self->tracker.context.source;
    if (call->settlement.count > 0) {
        source->ops->settle(source, &call->settlement);
    } else {
        op_free(&call->op);
    }
}

static void renew(struct lease_tracker *self, struct settlement_op *call, struct lease *lease)
{
    weir_time now = self->run->now;
    if (lease->expires <= now) {
        lose(self, lease->entry, "it ran out before it could be renewed");
        return;
    }
    weir_duration length = whole_seconds(self->traits->lease);
    length = MIN(length, time_allowed(self, lease->entry));
    bool at_limit = length < self->traits->lease;
    if (now + length < lease->expires || (at_limit && now + length == lease->expires)) {
        heap_put(&self->later, &lease->timer, lease->expires);
        return;
    }
    lease->renewing = true;
    call_add(call, lease->entry, length);
}

static void send_renewals(struct lease_tracker *self)
{
    struct run *run = self->run;
    for (struct heap_node *node; (node = heap_take(&self->later, run->now));) {
        heap_put(&self->renewals, node, run->now);
    }
    /* A call that has to be made anyway takes along the leases that are nearly due. */
    weir_time soon = time_after(run->now, self->traits->first_lease / 4);
    while (run_due(run, heap_lowest(&self->renewals))) {
        struct settlement_op *call = call_new(self, SETTLE_RENEW);
        if (!call) {
            return;
        }
        while (call_has_room(self, call) && self->renewals.top &&
               heap_lowest(&self->renewals) <= soon) {
            struct heap_node *node = heap_take(&self->renewals, soon);
            renew(self, call, CONTAINER_OF(node, struct lease, timer));
        }
        call_send(self, call);
    }
    run_due(run, heap_lowest(&self->later));
}

static weir_duration nack_delay(const struct lease_tracker *self, const struct entry *entry)
{
    weir_duration delay = MIN(entry->lease->nack_delay, self->traits->max_delay);
    delay = whole_seconds(time_after(delay, WEIR_SECONDS(1) - 1));
    return MIN(delay, time_allowed(self, entry));
}

/* Sends calls while at least `min_count` entries are in the list. */
static void flush(struct lease_tracker *self, struct list *entries, enum settlement_kind kind,
                  size_t min_count)
{
    while (entries->count >= min_count) {
        struct settlement_op *call = call_new(self, kind);
        if (!call) {
            return;
        }
        while (entries->first && call_has_room(self, call)) {
            struct entry *entry = LIST_SHIFT(entries, struct entry, link);
            call_add(call, entry, kind == SETTLE_ACK ? 0 : nack_delay(self, entry));
        }
        call_send(self, call);
    }
}

static void send_acks(struct lease_tracker *self)
{
    bool due = run_stopping(self->run) || self->ack_at <= self->run->now;
    size_t before = self->acks.count;
    flush(self, &self->acks, SETTLE_ACK, due ? 1 : self->traits->settle_size);
    if (!self->acks.first) {
        self->ack_at = NEVER;
    } else if (self->acks.count < before && !self->traits->ordered) {
        self->ack_at = self->run->now + ACK_LINGER; /* those that are left have just come */
    }
}

void settlements_send(struct lease_tracker *self)
{
    for (struct heap_node *node; (node = heap_take(&self->retries, self->run->now));) {
        lease_settle(self, CONTAINER_OF(node, struct entry, timer), true);
    }
    send_acks(self);
    send_renewals(self);
    flush(self, &self->nacks, SETTLE_NACK, 1);
}

void settlements_schedule(struct lease_tracker *self, bool hurry)
{
    struct run *run = self->run;
    if (hurry && self->acks.first) {
        self->ack_at = MIN(self->ack_at, run->now + URGENT_ACK_LINGER);
    }
    if (self->nacks.first || run_due(run, MIN(self->ack_at, heap_lowest(&self->retries)))) {
        run_again(run);
    }
}
