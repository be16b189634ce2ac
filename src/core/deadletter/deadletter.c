/* Gives up on entries, and writes them to the store. */
#include <assert.h>
#include <stdlib.h>

#include "base/error.h"
#include "core/deadletter/state.h"

#define MAX_WRITE_SIZE 1000
/* How long a key that has as many parked messages as it may waits before it tries again. */
#define FULL_BACKLOG_WAIT WEIR_SECONDS(2)

struct write_op {
    struct op op;
    struct store_write write;
    struct segment *segment;
    struct dead_letter letters[]; /* followed by a pointer to each one's message */
};

struct deadletter *deadletter_new(struct tracker_context context, struct deadletter_config config)
{
    assert(context.store || config.policy != DEAD_LETTER_STORE);
    struct deadletter *self = malloc(sizeof *self);
    if (self) {
        *self = (struct deadletter){.run = context.run,
                                    .inflight = context.inflight,
                                    .scheduler = context.scheduler,
                                    .store = context.store,
                                    .store_backoff = context.store_backoff,
                                    .config = config};
    }
    return self;
}

void deadletter_free(struct deadletter *deadletter)
{
    free(deadletter);
}

static void log_fate(struct deadletter *self, const struct entry *entry, const char *fate)
{
    log_warning(self->run->logger, "%s %s: %s", entry_label(self->inflight, entry).text, fate,
                entry_reason(entry, "no reason was given"));
}

void deadletter_give_up(struct deadletter *deadletter, struct entry *entry)
{
    struct segment *segment = entry->segment;
    assert(entry->stage == STAGE_ACTIVE);
    if (entry->schedule.fresh) {
        entry->message->attempt = 0;
    }
    if (segment->state >= SEGMENT_LOST) {
        tracker_nack(entry, 0);
    } else if (deadletter->config.policy == DEAD_LETTER_STORE) {
        if (!entry->message->reason) {
            weir_message_set_reason(entry->message, "no reason was given");
        }
        entry->attempt.failed = true;
        list_append(&segment->dead_letters.pending, &entry->link);
    } else if (deadletter->config.policy == DEAD_LETTER_DROP) {
        deadletter->run->stats.rejected++;
        log_fate(deadletter, entry, "is dropped");
        tracker_complete(entry);
    } else {
        segment->tracker->ops->give_up(segment->tracker, entry);
    }
}

/* Dead letters in a row go into one write. Any other fate may free the entry and its queue. */
static void give_up_in_a_row(struct deadletter *self, struct entry *entry)
{
    while (entry && entry->attempt.failed) {
        bool stays =
            self->config.policy == DEAD_LETTER_STORE && entry->segment->state < SEGMENT_LOST;
        scheduler_take(self->scheduler, entry);
        deadletter_give_up(self, entry);
        entry = stays ? scheduler_next_in_queue(entry) : NULL;
    }
}

void deadletter_turn(struct deadletter *deadletter)
{
    resend_lookups(deadletter);
    for (struct entry *entry; (entry = scheduler_next_failed(deadletter->scheduler));) {
        give_up_in_a_row(deadletter, entry);
    }
}

static void on_stored(struct deadletter *self, struct entry *entry)
{
    self->run->stats.rejected++;
    if (entry->attempt.blocked) {
        log_debug(self->run->logger, "%s is parked behind its key's dead letter",
                  entry_label(self->inflight, entry).text);
    } else {
        log_fate(self, entry, "is a dead letter");
        block_key(self, entry);
    }
    tracker_complete(entry);
}

static void wait_for_room(struct deadletter *self, struct entry *entry)
{
    weir_time *full_until = &entry->segment->dead_letters.backlog_full_until;
    if (*full_until <= self->run->now) {
        log_warning(self->run->logger,
                    "key \"%.*s\" has %d messages parked behind its dead letter, so nothing more "
                    "is read; run `weir dead retry` or `weir dead drop`",
                    BYTES_ARG(entry->message->key), MAX_PARKED_LETTERS);
    }
    *full_until = self->run->now + 2 * FULL_BACKLOG_WAIT;
    scheduler_back_off(self->scheduler, entry, FULL_BACKLOG_WAIT);
}

/* Nothing was written, so every pending entry goes back to its queue. One whose key no longer has a
 * dead letter is then delivered, and the others are given up on afresh. */
static void requeue_pending(struct deadletter *self, struct segment *segment,
                            const struct store_write *write)
{
    struct list *pending = &segment->dead_letters.pending;
    for (size_t i = 0; i < write->letter_count; i++) {
        struct entry *entry = write->letters[i].message->entry;
        if (write->letters[i].fit == LETTER_NOTHING_AHEAD && entry->attempt.blocked) {
            unblock_key(self, entry);
        }
    }
    while (pending->last) {
        size_t index = pending->count - 1;
        struct entry *entry = CONTAINER_OF(pending->last, struct entry, link);
        bool full = index < write->letter_count && write->letters[index].fit == LETTER_KEY_FULL;
        if (tracker_requeue(entry, false) && full) {
            wait_for_room(self, entry);
        }
    }
}

static void nack_pending(struct segment *segment)
{
    LIST_EACH (entry, &segment->dead_letters.pending, struct entry, link) {
        tracker_nack(entry, 0);
    }
}

static bool all_fit(const struct store_write *write)
{
    for (size_t i = 0; i < write->letter_count; i++) {
        if (write->letters[i].fit != LETTER_FITS) {
            return false;
        }
    }
    return true;
}

static void on_written(void *owner, struct op *op)
{
    struct deadletter *self = owner;
    struct segment *segment = ((struct write_op *)op)->segment;
    const struct store_write *write = &((struct write_op *)op)->write;
    struct tracker *tracker = segment->tracker;
    bool done = write->job.outcome == OUTCOME_DONE;
    bool committed = done && all_fit(write);
    tracker->ops->end_write(tracker, segment, &write->progress,
                            committed ? WRITE_COMMITTED : WRITE_NOT_COMMITTED);
    if (committed) {
        for (size_t i = 0; i < write->letter_count; i++) {
            on_stored(self, write->letters[i].message->entry);
        }
    } else if (done) {
        requeue_pending(self, segment, write);
    } else {
        if (write->job.outcome == OUTCOME_FATAL) {
            tracker_drain(segment);
            nack_pending(segment);
        }
        tracker->ops->write_failed(tracker, segment, &write->job);
    }
    backoff_note_job(self->run, self->store_backoff, &write->job);
    op_free(op);
}

static void write_pending(struct deadletter *self, struct segment *segment)
{
    size_t count = MIN(segment->dead_letters.pending.count, MAX_WRITE_SIZE);
    size_t size =
        sizeof(struct write_op) + count * (sizeof(struct dead_letter) + sizeof(weir_message *));
    struct write_op *request =
        op_new(self->run, size, offsetof(struct write_op, write), on_written, self);
    if (!request) {
        return;
    }
    weir_message **messages = (weir_message **)(void *)(request->letters + count);
    struct link *link = segment->dead_letters.pending.first;
    for (size_t i = 0; i < count; i++, link = link->next) {
        const struct entry *entry = CONTAINER_OF(link, struct entry, link);
        messages[i] = entry->message;
        request->letters[i] = (struct dead_letter){
            .message = entry->message, .blocked = entry->attempt.blocked, .fit = LETTER_FITS};
    }
    request->segment = segment;
    request->write.letters = request->letters;
    request->write.letter_count = count;
    request->write.seen = self->config.marks_seen;
    request->write.progress =
        segment->tracker->ops->begin_write(segment->tracker, segment, messages, count);
    self->store->ops->write(self->store, &request->write);
}

void deadletter_segment_turn(struct deadletter *deadletter, struct segment *segment)
{
    struct run *run = deadletter->run;
    const struct backoff_state *store = deadletter->store_backoff;
    const struct list *pending = &segment->dead_letters.pending;
    if (segment->writing || segment->state == SEGMENT_CLAIMING) {
        return;
    }
    if (pending->first && run->phase > PHASE_STOPPING && backoff_is_failing(store)) {
        weir_error error;
        error_format(&error, WEIR_TIMEOUT,
                     "dead letters could not be stored, and will come again: %s",
                     store->error.message);
        run_fail(run, &error);
        nack_pending(segment);
    }
    if (segment->state >= SEGMENT_LOST) {
        nack_pending(segment);
    } else if (run_due(run, store->retry_at) && pending->first) {
        write_pending(deadletter, segment);
    }
}
