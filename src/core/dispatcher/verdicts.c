/* What follows from each of the four verdicts. Retries are scheduled here. */
#include "base/text.h"
#include "base/units.h"
#include "core/dispatcher/state.h"

/* A key's own pause, when its receiver is busy and names no delay. */
static const struct backoff key_pauses = {WEIR_MILLIS(100), WEIR_SECONDS(10)};
/* A busy receiver is logged once it has refused this many probes in a row, or names this wait. */
#define REFUSALS_WORTH_LOGGING 4
#define DELAY_WORTH_LOGGING WEIR_SECONDS(5)

/* In an outage, a message that has not failed yet is the better probe. */
static void follow_breaker(struct dispatcher *self)
{
    scheduler_set_fresh_first(self->config.scheduler, breaker_in_outage(&self->breaker));
}

void verdict_ack(struct dispatcher *self, const struct active_delivery *active, struct entry *entry)
{
    struct run *run = self->run;
    if (self->trouble_logged) {
        self->trouble_logged = false;
        log_info(run->logger, "the sink is taking messages again");
    }
    breaker_succeeded(&self->breaker, active->generation, 1);
    follow_breaker(self);
    if (active->delivery.trial) {
        tracker_requeue(entry, false);
        return;
    }
    adaptive_rate_accepted(&self->adaptive_rate, 1);
    if (entry->message->repeat) {
        run->stats.skipped++;
    } else {
        run->stats.acked++;
    }
    tracker_complete(entry);
}

/* The receiver let the message in, though it did not succeed. */
static void note_answer(struct dispatcher *self, const struct active_delivery *active)
{
    breaker_answered(&self->breaker, active->generation);
    adaptive_rate_accepted(&self->adaptive_rate, 1);
}

static void spend_attempt(struct dispatcher *self, struct entry *entry)
{
    const struct dispatcher_config *config = &self->config;
    uint32_t failures = ++entry->attempt.failures;
    self->run->stats.retried++;
    if (failures >= config->attempts) {
        deadletter_give_up(config->deadletter, entry);
        return;
    }
    weir_duration delay = entry->message->delay;
    if (delay < 0) {
        delay = backoff_delay(config->backoff, failures, &self->run->random);
    }
    log_warning(self->run->logger, "%s failed (attempt %u of %u, the next in %s): %s",
                entry_label(config->inflight, entry).text, failures, config->attempts,
                duration_text(delay).text, entry_reason(entry, "no reason was given"));
    if (tracker_requeue(entry, false)) {
        scheduler_back_off(config->scheduler, entry, delay);
    }
}

static void pause_receiver(struct dispatcher *self, const struct active_delivery *active,
                           const struct entry *entry, weir_duration delay)
{
    breaker_refused(&self->breaker, active->generation, self->run->now, delay, &self->run->random);
    text_printable(self->refusal, sizeof self->refusal,
                   bytes_of(entry_reason(entry, "no reason was given")));
}

static void log_trouble(struct dispatcher *self, const char *what)
{
    if (!self->trouble_logged) {
        self->trouble_logged = true;
        log_warning(self->run->logger, "%s; pausing, and spending no attempts: %s", what,
                    self->refusal);
    }
}

static void on_retry(struct dispatcher *self, const struct active_delivery *active,
                     struct entry *entry)
{
    bool trial = active->delivery.trial;
    if (self->config.detects_outages) {
        breaker_note_failure(&self->breaker, bytes_hash(entry->message->id, 0));
        follow_breaker(self);
    }
    if (!breaker_in_outage(&self->breaker) && !trial) {
        note_answer(self, active);
        spend_attempt(self, entry);
        return;
    }
    pause_receiver(self, active, entry, 0);
    log_trouble(self, "ten different messages failed in a row, which looks like an outage");
    if (tracker_requeue(entry, !trial)) {
        scheduler_park(self->config.scheduler, entry); /* so that a fresh probe can be fetched */
    }
}

static void pause_key(struct dispatcher *self, const struct active_delivery *active,
                      struct entry *entry)
{
    struct key_rate_limit *key_rate_limit = self->config.key_rate_limit;
    weir_duration delay = entry->message->delay;
    if (delay <= 0) {
        delay = backoff_delay(key_pauses, entry->attempt.refusals, &self->run->random);
    }
    weir_time until = time_after(self->run->now, delay);
    key_rate_limit->ops->pause(key_rate_limit, entry->message->key, self->run->now, until);
    breaker_answered(&self->breaker, active->generation);
    if (tracker_requeue(entry, false)) {
        scheduler_throttle(self->config.scheduler, entry, until);
    }
}

static void on_busy(struct dispatcher *self, const struct active_delivery *active,
                    struct entry *entry)
{
    struct run *run = self->run;
    const weir_message *message = entry->message;
    bool own_verdict = active->delivery.count == 1 || !active->delivery.whole_batch;
    if (message->down && own_verdict && breaker_blames(&self->breaker, &entry->attempt.poison)) {
        on_retry(self, active, entry);
        return;
    }
    run->stats.busy++;
    entry->attempt.refusals++;
    if (!message->down && own_verdict && self->has_key_rate && message->key.size > 0) {
        pause_key(self, active, entry);
        return;
    }
    pause_receiver(self, active, entry, message->delay);
    if (message->delay > 0) {
        self->config.rate_limit->ops->pause(self->config.rate_limit, run->now,
                                            self->breaker.paused_until);
    }
    if (!message->down && !self->config.transactional) {
        adaptive_rate_refused(&self->adaptive_rate, run->now, active->started);
    }
    if (self->breaker.refusals >= REFUSALS_WORTH_LOGGING || message->delay > DELAY_WORTH_LOGGING) {
        log_trouble(self, message->down ? "the sink is down" : "the sink is busy");
    }
    /* A message that is refused again goes to the back, so that another is the next probe. */
    bool last = entry->attempt.refusals > 1 && own_verdict && !active->delivery.trial;
    tracker_requeue(entry, last);
}

static void on_failure(struct dispatcher *self, const struct active_delivery *active,
                       struct entry *entry)
{
    weir_verdict verdict = entry->message->verdict;
    if (verdict == 0 || entry->lease_lost) { /* a lost lease tells the handler to give up */
        tracker_requeue(entry, false);
    } else if (verdict == WEIR_BUSY) {
        on_busy(self, active, entry);
    } else if (verdict == WEIR_REJECT && !active->delivery.trial) {
        note_answer(self, active);
        deadletter_give_up(self->config.deadletter, entry);
    } else {
        on_retry(self, active, entry);
    }
}

/* The batch failed as a whole, and no message is to blame until it has failed on its own. So the
 * next batches are half as large, or the message that the sink named goes alone. */
static void bisect(struct active_delivery *active)
{
    const struct delivery *delivery = &active->delivery;
    for (uint32_t i = 0; i < delivery->count; i++) {
        weir_message *message = active->messages[i];
        if (!delivery->failed_message) {
            message->entry->attempt.max_batch = (delivery->count + 1) / 2;
        } else if (delivery->failed_message == message) {
            message->entry->attempt.max_batch = 1;
        }
        message->verdict = 0;
    }
}

/* Acts on a job that did not end with OUTCOME_DONE. Returns whether its verdicts stand. */
static bool note_outcome(struct dispatcher *self, struct active_delivery *active)
{
    const struct job *job = &active->delivery.job;
    if (job->outcome == OUTCOME_FATAL) {
        run_fail(self->run, &job->error);
        return false;
    }
    if (job->outcome == OUTCOME_FENCED && self->config.in_order) {
        struct tracker *tracker = active->segment->tracker;
        tracker->ops->write_failed(tracker, active->segment, job);
        return false;
    }
    delivery_judge(&active->delivery, WEIR_BUSY, job->error.message);
    return true;
}

/* Corrects the verdicts for what happened to the delivery as a whole. */
static void correct_verdicts(struct dispatcher *self, struct active_delivery *active)
{
    const struct delivery *delivery = &active->delivery;
    bool verdicts_stand = delivery->job.outcome == OUTCOME_DONE || note_outcome(self, active);
    bool acks_stand = verdicts_stand || !self->config.transactional;
    for (uint32_t i = active->first; i < active->end; i++) {
        weir_message *message = active->messages[i];
        if (message->verdict == WEIR_ACK && acks_stand) {
            continue;
        }
        if (!verdicts_stand || active->interrupted) {
            message->verdict = 0;
        } else if (active->timed_out && message->verdict == WEIR_RETRY) {
            message_set_reason(message, "timed out after %s",
                               duration_text(self->config.timeout).text);
        }
    }
    weir_verdict verdict = active->messages[active->first]->verdict;
    bool failed = verdict != 0 && verdict != WEIR_ACK && verdict != WEIR_BUSY;
    if (failed && delivery->whole_batch && delivery->count > 1) {
        bisect(active);
    }
}

void verdicts_apply(struct dispatcher *self, struct active_delivery *active)
{
    weir_message **messages = active->messages + active->first;
    uint32_t count = active->end - active->first;
    correct_verdicts(self, active);
    scheduler_void_after_failures(messages, count);
    for (uint32_t i = 0; i < count; i++) {
        if (messages[i]->verdict == WEIR_ACK) {
            verdict_ack(self, active, messages[i]->entry);
        }
    }
    /* From the back, so that each returns to its queue ahead of those that followed it. */
    for (uint32_t i = count; i-- > 0;) {
        if (messages[i]->verdict != WEIR_ACK) {
            on_failure(self, active, messages[i]->entry);
        }
    }
}
