/* What follows from each of the four verdicts. */

#include "base/text.h"
#include "base/units.h"
#include "core/parts.h"

/* A key's own pause, when its receiver is busy and names no delay. */
static const struct backoff key_pauses = {WEIR_MILLIS(100), WEIR_SECONDS(10)};
/* The log hears of a busy receiver once it has refused this many probes in a row. */
#define REFUSALS_WORTH_TELLING 4

static const char *reason_of(const weir_message *message, const char *otherwise)
{
    return message->reason ? message->reason : otherwise;
}

void verdict_ack(struct engine *engine, const struct flight *flight, struct held *held)
{
    struct dispatch *dispatch = &engine->dispatch;
    if (dispatch->told_trouble) {
        dispatch->told_trouble = false;
        log_info(engine->logger, "the sink is taking messages again");
    }
    receiver_succeeded(&dispatch->receiver, flight->episode, 1);
    if (flight->delivery.rehearsal) {
        ledger_requeue(engine, held, false);
        return;
    }
    learner_accepted(&dispatch->learner, engine->now, 1);
    ++*(held->message->repeat ? &engine->stats.skipped : &engine->stats.acked);
    ledger_finish(engine, held);
}

/* The receiver let the message in, though it did not succeed. */
static void note_answer(struct engine *engine, const struct flight *flight)
{
    receiver_answered(&engine->dispatch.receiver, flight->episode);
    learner_accepted(&engine->dispatch.learner, engine->now, 1);
}

static void spend_attempt(struct engine *engine, struct held *held)
{
    const struct settings *settings = engine->settings;
    weir_message *message = held->message;
    engine->stats.retried++;
    if (++held->failures >= settings->attempts) {
        letters_give_up(engine, held);
        return;
    }
    weir_duration delay = message->delay >= 0
                              ? message->delay
                              : backoff_delay(settings->backoff, held->failures, &engine->random);
    log_warning(engine->logger, "%s failed (attempt %u of %u, the next in %s): %s",
                ledger_label(engine, held).text, held->failures, settings->attempts,
                duration_text(delay).text, reason_of(message, "no reason was given"));
    if (ledger_requeue(engine, held, false)) {
        lanes_back_off(engine, held, delay);
    }
}

static void pause_receiver(struct engine *engine, const struct flight *flight,
                           const weir_message *message, weir_duration delay)
{
    struct dispatch *dispatch = &engine->dispatch;
    receiver_refused(&dispatch->receiver, flight->episode, engine->now, delay, &engine->random);
    text_printable(dispatch->refusal, sizeof dispatch->refusal,
                   bytes_of(reason_of(message, "no reason was given")));
}

static void tell_trouble(struct engine *engine, const char *what)
{
    if (!engine->dispatch.told_trouble) {
        engine->dispatch.told_trouble = true;
        log_warning(engine->logger, "%s; pausing, and spending no attempts: %s", what,
                    engine->dispatch.refusal);
    }
}

static void on_retry(struct engine *engine, const struct flight *flight, struct held *held)
{
    struct receiver *receiver = &engine->dispatch.receiver;
    bool expected = engine->queue && engine->traits->ends; /* these are dead letters already */
    if (!expected) {
        receiver_note_failure(receiver, bytes_hash(held->message->id, 0));
    }
    if (!receiver_in_outage(receiver) && !flight->delivery.rehearsal) {
        note_answer(engine, flight);
        spend_attempt(engine, held);
        return;
    }
    pause_receiver(engine, flight, held->message, 0);
    tell_trouble(engine, "ten different messages failed in a row, which looks like an outage");
    if (ledger_requeue(engine, held, !flight->delivery.rehearsal)) {
        lanes_park(engine, held); /* so that a fresh one can be fetched to probe with */
    }
}

static void pause_key(struct engine *engine, const struct flight *flight, struct held *held)
{
    struct key_pace *key_pace = engine->parts.key_pace;
    weir_duration delay = held->message->delay;
    if (delay <= 0) {
        delay = backoff_delay(key_pauses, held->refusals, &engine->random);
    }
    weir_time until = time_after(engine->now, delay);
    key_pace->ops->pause(key_pace, held->message->key, engine->now, until);
    receiver_answered(&engine->dispatch.receiver, flight->episode);
    if (ledger_requeue(engine, held, false)) {
        lanes_pace(engine, held->lane, until);
    }
}

static void on_busy(struct engine *engine, const struct flight *flight, struct held *held)
{
    struct dispatch *dispatch = &engine->dispatch;
    const weir_message *message = held->message;
    bool alone = flight->delivery.count == 1 || !flight->delivery.blanket;
    if (message->down && alone && receiver_blames(&dispatch->receiver, &held->suspicion)) {
        on_retry(engine, flight, held);
        return;
    }
    engine->stats.busy++;
    held->refusals++;
    if (!message->down && alone && dispatch->key_limited && message->key.size > 0) {
        pause_key(engine, flight, held);
        return;
    }
    pause_receiver(engine, flight, message, message->delay);
    if (message->delay > 0) {
        engine->parts.pace->ops->pause(engine->parts.pace, engine->now,
                                       dispatch->receiver.paused_until);
    }
    if (!message->down && !engine->transactional) {
        learner_refused(&dispatch->learner, engine->now, flight->started);
    }
    if (dispatch->receiver.refusals >= REFUSALS_WORTH_TELLING || message->delay > WEIR_SECONDS(5)) {
        tell_trouble(engine, message->down ? "the sink is down" : "the sink is busy");
    }
    /* One that is refused again lets the next take a turn as the probe. */
    ledger_requeue(engine, held, held->refusals > 1 && alone && !flight->delivery.rehearsal);
}

static void on_failure(struct engine *engine, const struct flight *flight, struct held *held)
{
    weir_verdict verdict = held->message->verdict;
    if (verdict == 0 || (held->lease && held->lease->lost)) { /* which told it to give up */
        ledger_requeue(engine, held, false);
    } else if (verdict == WEIR_BUSY) {
        on_busy(engine, flight, held);
    } else if (verdict == WEIR_REJECT && !flight->delivery.rehearsal) {
        note_answer(engine, flight);
        letters_give_up(engine, held);
    } else {
        on_retry(engine, flight, held);
    }
}

/* Nobody is to blame until the guilty message has failed on its own. */
static void narrow(struct flight *flight)
{
    const struct delivery *delivery = &flight->delivery;
    for (uint32_t i = 0; i < delivery->count; i++) {
        weir_message *message = flight->messages[i];
        if (!delivery->culprit || delivery->culprit == message) {
            message->held->narrowed = delivery->culprit ? 1 : (delivery->count + 1) / 2;
        }
        message->verdict = 0;
    }
}

/* Corrects the verdicts for what happened to the delivery as a whole. */
static void review(struct engine *engine, struct flight *flight)
{
    struct delivery *delivery = &flight->delivery;
    enum outcome outcome = delivery->job.outcome;
    if (outcome == OUTCOME_FATAL) {
        engine_fail(engine, &delivery->job.error);
    } else if (outcome == OUTCOME_FENCED && engine->in_order) {
        segment_lose(engine, flight->segment, delivery->job.error.message);
    } else if (outcome != OUTCOME_DONE) {
        delivery_judge(delivery, WEIR_BUSY, delivery->job.error.message);
        outcome = OUTCOME_DONE;
    }
    for (uint32_t i = flight->first; i < flight->end; i++) {
        weir_message *message = flight->messages[i];
        if (message->verdict == WEIR_ACK && (outcome == OUTCOME_DONE || !engine->transactional)) {
            continue;
        }
        if (outcome != OUTCOME_DONE || flight->cut) {
            message->verdict = 0;
        } else if (flight->timed_out && message->verdict == WEIR_RETRY) {
            message_set_reason(message, "timed out after %s",
                               duration_text(engine->settings->timeout).text);
        }
    }
    weir_verdict first = flight->messages[flight->first]->verdict;
    if (delivery->blanket && delivery->count > 1 && first != 0 && first != WEIR_ACK &&
        first != WEIR_BUSY) {
        narrow(flight);
    }
}

void verdicts_apply(struct engine *engine, struct flight *flight)
{
    review(engine, flight);
    /* What came after a failure in its lane must be delivered after it again, whatever it got. */
    for (uint32_t i = flight->first; i < flight->end; i++) {
        weir_message *message = flight->messages[i];
        struct lane *lane = message->held->lane;
        if (lane->broken && message->verdict != WEIR_BUSY) {
            message->verdict = 0;
        }
        if (message->verdict == WEIR_ACK) {
            verdict_ack(engine, flight, message->held);
        } else {
            lane->broken = lane->serial;
        }
    }
    /* From the back, so that each returns to its lane ahead of those that followed it. */
    for (uint32_t i = flight->end; i-- > flight->first;) {
        struct held *held = flight->messages[i]->held;
        if (held->message->verdict != WEIR_ACK) {
            held->lane->broken = false;
            on_failure(engine, flight, held);
        }
    }
}
