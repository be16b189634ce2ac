/* What becomes of a message that cannot be delivered, and of the later messages of its key.
 *
 * The engine keeps no list of keys that have dead letters, which could grow without bound and go
 * stale beside `dead retry`. Instead the store screens each fetch, a new letter marks the messages
 * that are already here, and a marked message is parked only if the store still agrees. */
#include "core/parts.h"

#define CROWDED_WAIT WEIR_SECONDS(2)

struct screening_errand {
    struct errand errand;
    struct screening screening;
    struct load *load;
    const weir_message *messages[];
};

bool letters_follow_keys(const struct engine *engine)
{
    return engine->settings->dead_letter == DEAD_LETTER_STORE &&
           engine->settings->order != ORDER_NONE;
}

static void tell(struct engine *engine, const struct held *held, const char *fate)
{
    const char *reason = held->message->reason;
    log_warning(engine->logger, "%s %s: %s", ledger_label(engine, held).text, fate,
                reason ? reason : "no reason was given");
}

static void return_to_broker(struct engine *engine, struct held *held)
{
    weir_duration delay = held->message->delay;
    delay = delay >= 0 ? delay : ledger_redelivery_delay(engine, held);
    /* The broker will try a failed message again, so that one is not yet rejected. */
    engine->stats.rejected +=
        held->doomed || held->message->verdict == WEIR_REJECT || engine->traits->ends;
    tell(engine, held, engine->traits->ends ? "stays a dead letter" : "goes back to the queue");
    ledger_hand_back_successors(engine, held, delay);
    ledger_hand_back(engine, held, delay);
}

void letters_give_up(struct engine *engine, struct held *held)
{
    enum dead_letter policy = engine->settings->dead_letter;
    if (held->fresh) {
        held->message->attempt = 0;
    }
    if (held->segment->state >= SEGMENT_LOST) {
        ledger_hand_back(engine, held, 0);
    } else if (policy == DEAD_LETTER_STORE) {
        if (!held->message->reason) {
            weir_message_set_reason(held->message, "no reason was given");
        }
        held->doomed = true;
        list_append(&held->segment->letters, &held->in_line);
    } else if (policy == DEAD_LETTER_DROP || engine->traits->shape == SHAPE_SINGLE) {
        engine->stats.rejected++;
        tell(engine, held, policy == DEAD_LETTER_DROP ? "is dropped" : "is rejected");
        ledger_finish(engine, held);
    } else if (engine->queue) {
        return_to_broker(engine, held);
    } else {
        engine->stats.rejected++;
        segment_halt(engine, held);
    }
}

static void give_up_on_next(struct engine *engine, struct lane *lane)
{
    /* Letters in a row go into one record. Any other fate may free the lane. */
    bool together = engine->settings->dead_letter == DEAD_LETTER_STORE;
    struct held *held = lane_next(lane);
    do {
        together &= held->segment->state < SEGMENT_LOST;
        lanes_take(engine, held);
        letters_give_up(engine, held);
        held = together ? lane_next(lane) : NULL;
    } while (held && held->doomed);
}

static void mark_follower(struct held *held)
{
    if (held->stage == STAGE_WAITING && !held->doomed) {
        held->doomed = held->follower = true;
        weir_message_set_reason(held->message, "parked behind its key's dead letter");
    }
}

static void screened(struct engine *engine, struct errand *errand)
{
    struct screening_errand *self = (struct screening_errand *)errand;
    struct screening *screening = &self->screening;
    store_answered(engine, &engine->store_trouble, &screening->job);
    if (screening->job.outcome != OUTCOME_DONE && engine->deadline == NEVER) {
        list_append(&engine->screenings, &screening->job.link);
        return;
    }
    for (size_t i = 0; screening->job.outcome == OUTCOME_DONE && i < screening->count; i++) {
        struct held *held = screening->messages[i]->held;
        if (screening->behind[i]) {
            mark_follower(held);
        }
        lanes_await(engine, held, AWAITS_SCREENING, false);
    }
    load_release(engine, self->load);
    errand_free(errand);
}

void letters_screen(struct engine *engine, struct load *load, size_t count)
{
    size_t size = sizeof(struct screening_errand) + count * (sizeof(weir_message *) + sizeof(bool));
    struct screening_errand *self =
        errand_new(engine, size, offsetof(struct screening_errand, screening), screened);
    if (!self) {
        return;
    }
    struct screening *screening = &self->screening;
    screening->messages = self->messages;
    screening->behind = (bool *)(self->messages + count);
    for (const weir_message *message = load->fetch.parcel.first; message; message = message->next) {
        const struct held *held = message->held;
        if (held && held->stage == STAGE_WAITING && (held->awaits & AWAITS_SCREENING)) {
            self->messages[screening->count++] = message;
        }
    }
    self->load = load;
    load->references++;
    engine->parts.store->ops->screen(engine->parts.store, screening);
}

void letters_turn(struct engine *engine)
{
    struct store *store = engine->parts.store;
    while (engine->screenings.first && engine_due(engine, engine->store_trouble.retry_at)) {
        struct job *job = LIST_SHIFT(&engine->screenings, struct job, link);
        job->state = NULL;
        store->ops->screen(store, CONTAINER_OF(job, struct screening, job));
    }
    while (engine->lanes.doomed.first) {
        give_up_on_next(engine, LIST_FIRST_OF(&engine->lanes.doomed, struct lane, in_doomed));
    }
}

/* Marks or unmarks the messages of this one's key that come after it. */
static void set_followers(struct engine *engine, const struct held *first, bool follow)
{
    weir_bytes key = first->message->key;
    struct held *held = LINK_OWNER(first->in_segment.next, struct held, in_segment);
    for (; held; held = LINK_OWNER(held->in_segment.next, struct held, in_segment)) {
        if (held->key_hash != first->key_hash || !bytes_equal(held->message->key, key)) {
            continue;
        }
        if (follow) {
            mark_follower(held);
        } else if (held->follower) {
            held->doomed = held->follower = false;
        }
        if (held->stage == STAGE_WAITING) {
            lanes_review(engine, held->lane);
        }
    }
}

static void bury(struct engine *engine, struct held *held)
{
    engine->stats.rejected++;
    if (held->follower) {
        log_debug(engine->logger, "%s is parked behind its key's dead letter",
                  ledger_label(engine, held).text);
    } else {
        tell(engine, held, "is a dead letter");
        if (letters_follow_keys(engine) && held->message->key.size > 0) {
            held->segment->has_letters = true;
            set_followers(engine, held, true);
        }
    }
    ledger_finish(engine, held);
}

static void wait_for_room(struct engine *engine, struct held *held)
{
    struct segment *segment = held->segment;
    if (segment->crowded_until <= engine->now) {
        log_warning(engine->logger,
                    "key \"%.*s\" has %d messages parked behind its dead letter, so nothing more "
                    "is read; run `weir dead retry` or `weir dead drop`",
                    BYTES_ARG(held->message->key), MOST_PARKED_LETTERS);
    }
    segment->crowded_until = engine->now + 2 * CROWDED_WAIT;
    lanes_back_off(engine, held, CROWDED_WAIT);
}

/* Nothing was written, so every letter goes back to its lane, to be given up on afresh or not. */
static void sort_out(struct engine *engine, struct segment *segment, const struct record *record)
{
    for (size_t i = 0; i < record->letter_count; i++) {
        struct held *held = record->letters[i].message->held;
        if (record->letters[i].fit == LETTER_NOTHING_AHEAD && held->follower) {
            held->doomed = held->follower = false;
            set_followers(engine, held, false);
        }
    }
    size_t index = segment->letters.count;
    while (index-- > 0) {
        struct held *held = LINK_OWNER(segment->letters.last, struct held, in_line);
        bool full = index < record->letter_count && record->letters[index].fit == LETTER_KEY_FULL;
        if (ledger_requeue(engine, held, false) && full) {
            wait_for_room(engine, held);
        }
    }
}

bool letters_fitted(const struct record *record)
{
    for (size_t i = 0; i < record->letter_count; i++) {
        if (record->letters[i].fit != LETTER_FITS) {
            return false;
        }
    }
    return true;
}

void letters_recorded(struct engine *engine, struct segment *segment, const struct record *record)
{
    if (!letters_fitted(record)) {
        sort_out(engine, segment, record);
        return;
    }
    for (size_t i = 0; i < record->letter_count; i++) {
        bury(engine, record->letters[i].message->held);
    }
}
