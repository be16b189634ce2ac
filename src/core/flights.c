/* A delivery's life: its start, its time-out, and its end.
 *
 * Handing a message to another thread costs more than a quick handler does. So while a handler is
 * quick its messages go in runs, which one worker takes in turn. A run that meets a slow message is
 * cut back to that message, so that nothing waits behind it for more than a moment. */
#include "base/units.h"
#include "core/parts.h"

#define STUCK_RUN WEIR_MILLIS(5) /* on one message */
#define MOST_SPARE_FLIGHTS 64

/* The next run may be twice as long, if that will take half the time that a run may. */
static void size_runs(struct dispatch *dispatch, uint32_t count, weir_duration took)
{
    weir_duration affordable = LONGEST_RUN_TIME / 2 * count / MAX(took, 1);
    uint32_t most = MIN(MAX(2 * count, dispatch->run_length), dispatch->capacity);
    dispatch->run_length = (uint32_t)MAX(MIN(affordable, most), 1);
}

static void learn_from(struct engine *engine, const struct flight *flight)
{
    struct dispatch *dispatch = &engine->dispatch;
    weir_duration took = engine->now - flight->started;
    uint32_t count = flight->end - flight->first;
    weir_duration each = took;
    bool busy = flight->messages[flight->first]->verdict == WEIR_BUSY;
    if (engine->parts.sink->traits.grouping == GROUP_RUN) {
        while (count > 1 && flight->messages[flight->first + count - 1]->verdict == 0) {
            count--;
        }
        size_runs(dispatch, count, flight->delivery.took);
        each = flight->delivery.took / MAX(count, 1);
    }
    if (dispatch->concurrency == AUTOMATIC) {
        tuner_sample(&dispatch->tuner, engine->now, flight->started, dispatch_running(engine),
                     busy || flight->timed_out);
    }
    if (!busy) {
        prefetch_note_delivery(engine, count, took);
    }
    report_latency(&engine->stats.delivery_latency, each, count);
}

static void leave_segment(struct engine *engine, struct flight *flight, bool committed)
{
    if (flight->delivery.progress.present) {
        positions_written(engine, flight->segment, &flight->delivery.progress, committed);
    }
}

static void shelve(struct engine *engine, struct flight *flight)
{
    list_remove(&flight->link);
    if (engine->dispatch.spare.count < MOST_SPARE_FLIGHTS) {
        list_prepend(&engine->dispatch.spare, &flight->link);
    } else {
        errand_free(&flight->errand);
    }
}

static void landed(struct engine *engine, struct errand *errand)
{
    struct flight *flight = (struct flight *)errand;
    const struct delivery *delivery = &flight->delivery;
    list_remove(&flight->in_runs);
    receiver_ended(&engine->dispatch.receiver, flight->episode);
    if (flight->first < flight->end) {
        learn_from(engine, flight);
        leave_segment(engine, flight,
                      delivery->job.outcome == OUTCOME_DONE && !delivery->rehearsal &&
                          flight->messages[0]->verdict == WEIR_ACK);
        list_remove(&flight->link);
        verdicts_apply(engine, flight);
    }
    for (uint32_t i = 0; i < delivery->count; i++) {
        load_release(engine, flight->messages[i]->held->load);
    }
    shelve(engine, flight);
}

struct flight *flight_new(struct engine *engine)
{
    struct flight *flight = LIST_SHIFT(&engine->dispatch.spare, struct flight, link);
    if (!flight) {
        size_t size = sizeof *flight + engine->dispatch.capacity * sizeof(weir_message *);
        return errand_new(engine, size, offsetof(struct flight, delivery), landed);
    }
    struct delivery *delivery = &flight->delivery;
    delivery->job.state = NULL;
    delivery->job.error.status = WEIR_OK;
    delivery->job.error.message[0] = '\0';
    delivery->progress.present = delivery->rehearsal = delivery->blanket = false;
    delivery->checkpoint.make = NULL;
    delivery->culprit = NULL;
    delivery->took = 0;
    atomic_store_explicit(&delivery->taken, 0, memory_order_relaxed);
    flight->first = flight->end = 0;
    flight->timed_out = flight->cut = false;
    return flight;
}

void flight_add(struct flight *flight, struct held *held)
{
    weir_message *message = held->message;
    message->attempt = MAX(message->receive_count, 1) + held->failures;
    message->verdict = 0;
    message->down = message->repeat = false;
    message->delay = -1;
    if (message->reason) {
        weir_message_set_reason(message, NULL);
    }
    atomic_store_explicit(&message->cancelled, false, memory_order_relaxed);
    held->fresh = false;
    held->load->references++;
    flight->messages[flight->end++] = message;
}

void flight_start(struct engine *engine, struct flight *flight)
{
    struct dispatch *dispatch = &engine->dispatch;
    if (flight->end == 0) {
        shelve(engine, flight);
        return;
    }
    flight->delivery.messages = flight->messages;
    flight->delivery.count = flight->end;
    flight->started = engine->now;
    flight->episode = receiver_started(&dispatch->receiver, engine->now);
    if (engine->streaming) {
        dispatch->receiver.ramp = 0; /* a reader may want many before it settles one */
    }
    list_append(&dispatch->running, &flight->link);
    engine_due(engine, time_after(engine->now, engine->settings->timeout));
    if (engine->in_order) {
        flight->segment = flight->messages[0]->held->segment;
        positions_join(engine, flight);
    } else if (flight->end > 1 && engine->parts.sink->traits.grouping == GROUP_RUN) {
        list_append(&dispatch->runs, &flight->in_runs);
        flight->seen_taken = 0;
        flight->seen_at = engine->now;
        engine_due(engine, engine->now + STUCK_RUN);
    }
    engine->parts.sink->ops->deliver(engine->parts.sink, &flight->delivery);
}

/* Leaves the run with only the message that its worker has now, if it has begun at all. */
static void take_back(struct engine *engine, struct flight *flight)
{
    uint32_t count = flight->delivery.count;
    uint32_t taken = atomic_exchange_explicit(&flight->delivery.taken, count, memory_order_acq_rel);
    list_remove(&flight->in_runs);
    while (flight->end > taken) {
        ledger_requeue(engine, flight->messages[--flight->end]->held, false);
    }
    for (; flight->first + 1 < flight->end; flight->first++) {
        verdict_ack(engine, flight, flight->messages[flight->first]->held);
    }
}

static void cancel(struct engine *engine, struct flight *flight)
{
    struct sink *sink = engine->parts.sink;
    if (flight->in_runs.list) {
        take_back(engine, flight);
    }
    for (uint32_t i = flight->first; i < flight->end; i++) {
        atomic_store_explicit(&flight->messages[i]->cancelled, true, memory_order_relaxed);
    }
    bool again = flight->link.list != &engine->dispatch.running;
    list_move(&engine->dispatch.overdue, &flight->link);
    if (sink->ops->cancel && !again && flight->delivery.job.link.list != &engine->inbox.jobs) {
        sink->ops->cancel(sink, &flight->delivery);
    }
}

static bool is_stuck(struct engine *engine, struct flight *flight)
{
    if (!engine_due(engine, flight->seen_at + STUCK_RUN)) {
        return false;
    }
    uint32_t taken = atomic_load_explicit(&flight->delivery.taken, memory_order_relaxed);
    if (taken > 0 && taken == flight->seen_taken) {
        engine->dispatch.run_length = MAX(engine->dispatch.run_length / 4, 1);
        return true;
    }
    flight->seen_taken = taken;
    flight->seen_at = engine->now;
    return engine_due(engine, engine->now + STUCK_RUN);
}

void flights_watch(struct engine *engine)
{
    struct dispatch *dispatch = &engine->dispatch;
    LIST_EACH (flight, &dispatch->runs, struct flight, in_runs) {
        if (engine->deadline != NEVER || is_stuck(engine, flight)) {
            take_back(engine, flight);
        }
    }
    LIST_EACH (flight, &dispatch->running, struct flight, link) {
        if (!engine_due(engine, time_after(flight->started, engine->settings->timeout))) {
            break;
        }
        flight->timed_out = true;
        cancel(engine, flight);
    }
}

static bool is_all_of(const struct flight *flight, const struct segment *segment)
{
    for (uint32_t i = flight->first; segment && i < flight->end; i++) {
        if (flight->messages[i]->held->segment != segment) {
            return false;
        }
    }
    return flight->first < flight->end;
}

uint32_t flights_cut(struct engine *engine, const struct segment *segment)
{
    struct dispatch *dispatch = &engine->dispatch;
    LIST_EACH (flight, &dispatch->runs, struct flight, in_runs) {
        take_back(engine, flight);
    }
    LIST_EACH (flight, &dispatch->running, struct flight, link) {
        if (is_all_of(flight, segment)) {
            cancel(engine, flight);
        }
    }
    uint32_t count = 0;
    LIST_EACH (flight, &dispatch->overdue, struct flight, link) {
        if (is_all_of(flight, segment)) {
            flight->cut = true;
            count++;
        }
    }
    return count;
}

void flights_abandon(struct engine *engine)
{
    flights_cut(engine, NULL);
    LIST_EACH (flight, &engine->dispatch.overdue, struct flight, link) {
        if (flight->delivery.progress.present) {
            leave_segment(engine, flight, false);
            flight->segment->state = SEGMENT_RELEASED; /* its transaction may yet commit */
        }
        for (; flight->first < flight->end; flight->first++) {
            struct held *held = flight->messages[flight->first]->held;
            if (held->lease && held->lease->expires == NEVER) {
                ledger_forget(engine, held); /* a dead letter, which stays as it was */
            } else {
                ledger_hand_back(engine, held, 0);
            }
        }
        list_move(&engine->dispatch.abandoned, &flight->link);
    }
}
