/* Finds the entries whose key has a dead letter ahead of them. */
#include "core/deadletter/state.h"

struct lookup_op {
    struct op op;
    struct key_lookup lookup;
    struct page *page;
    const weir_message *messages[];
};

static bool follows_key(const struct deadletter *self, const struct entry *entry)
{
    return self->config.policy == DEAD_LETTER_STORE && self->config.keeps_order &&
           entry->message->key.size > 0;
}

static void block(struct entry *entry)
{
    if (entry->stage == STAGE_QUEUED && !entry->attempt.failed) {
        entry->attempt.failed = entry->attempt.blocked = true;
        weir_message_set_reason(entry->message, "parked behind its key's dead letter");
    }
}

static void unblock(struct entry *entry)
{
    if (entry->attempt.blocked) {
        entry->attempt.failed = entry->attempt.blocked = false;
    }
}

static void each_later_of_key(struct deadletter *self, const struct entry *first,
                              void (*change)(struct entry *))
{
    for (struct link *link = first->in_segment.next; link; link = link->next) {
        struct entry *entry = CONTAINER_OF(link, struct entry, in_segment);
        if (entry->key_hash == first->key_hash &&
            bytes_equal(entry->message->key, first->message->key)) {
            change(entry);
            scheduler_update(self->scheduler, entry);
        }
    }
}

void block_key(struct deadletter *self, const struct entry *entry)
{
    if (follows_key(self, entry)) {
        entry->segment->dead_letters.may_exist = true;
        each_later_of_key(self, entry, block);
    }
}

void unblock_key(struct deadletter *self, struct entry *entry)
{
    unblock(entry);
    each_later_of_key(self, entry, unblock);
}

void deadletter_admit(struct deadletter *deadletter, struct entry *entry)
{
    if (entry->segment->dead_letters.may_exist && follows_key(deadletter, entry)) {
        scheduler_block(deadletter->scheduler, entry, WAIT_LOOKUP);
    }
}

static void on_lookup(void *owner, struct op *op)
{
    struct deadletter *self = owner;
    struct lookup_op *request = (struct lookup_op *)op;
    struct key_lookup *lookup = &request->lookup;
    bool done = lookup->job.outcome == OUTCOME_DONE;
    backoff_note_job(self->run, self->store_backoff, &lookup->job);
    if (!done && !run_stopping(self->run)) {
        list_append(&self->failed_lookups, &lookup->job.link);
        return;
    }
    for (size_t i = 0; done && i < lookup->count; i++) {
        struct entry *entry = lookup->messages[i]->entry;
        if (lookup->behind[i]) {
            block(entry);
        }
        scheduler_unblock(self->scheduler, entry, WAIT_LOOKUP);
    }
    page_unref(self->inflight, request->page);
    op_free(op);
}

static bool waits_for_lookup(const weir_message *message)
{
    const struct entry *entry = message->entry;
    return entry && entry->stage == STAGE_QUEUED && (entry->schedule.waits & WAIT_LOOKUP);
}

void deadletter_look_up(struct deadletter *deadletter, struct page *page)
{
    const weir_message *first = page->fetch.batch.first;
    size_t count = 0;
    for (const weir_message *message = first; message; message = message->next) {
        if (waits_for_lookup(message)) {
            count++;
        }
    }
    if (count == 0) {
        return;
    }
    size_t size = sizeof(struct lookup_op) + count * (sizeof(weir_message *) + sizeof(bool));
    struct lookup_op *request =
        op_new(deadletter->run, size, offsetof(struct lookup_op, lookup), on_lookup, deadletter);
    if (!request) {
        return;
    }
    struct key_lookup *lookup = &request->lookup;
    lookup->messages = request->messages;
    lookup->behind = (bool *)(request->messages + count);
    for (const weir_message *message = first; message; message = message->next) {
        if (waits_for_lookup(message)) {
            lookup->messages[lookup->count++] = message;
        }
    }
    request->page = page;
    page_ref(page);
    deadletter->store->ops->look_up(deadletter->store, lookup);
}

void resend_lookups(struct deadletter *self)
{
    while (self->failed_lookups.first && run_due(self->run, self->store_backoff->retry_at)) {
        struct job *job = LIST_SHIFT(&self->failed_lookups, struct job, link);
        job->state = NULL;
        self->store->ops->look_up(self->store, CONTAINER_OF(job, struct key_lookup, job));
    }
}
