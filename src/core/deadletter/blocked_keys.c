/* Finds the entries whose key has a dead letter or a waiting message ahead of them. */
#include "core/deadletter/state.h"

struct lookup_op {
    struct op op;
    struct key_lookup lookup;
    struct page *page;
    const weir_message *messages[];
};

/* Under `dead-letter drop` only waiting messages are ahead of anything. */
static bool follows_key(const struct deadletter *self, const struct entry *entry)
{
    return is_ordered(self, entry) &&
           (self->config.policy == DEAD_LETTER_STORE || self->config.spills);
}

static void block(struct deadletter *self, struct entry *entry)
{
    if (entry->stage == STAGE_QUEUED && entry->schedule.route == ROUTE_SINK) {
        scheduler_route(self->scheduler, entry, ROUTE_BEHIND);
    }
}

static void unblock(struct deadletter *self, struct entry *entry)
{
    if (entry->schedule.route == ROUTE_BEHIND) {
        scheduler_route(self->scheduler, entry, ROUTE_SINK);
    }
}

/* Applies the change to the entries of its key that come after `first` in the list. */
static void change_later(struct deadletter *self, const struct list *list,
                         const struct entry *first,
                         void (*change)(struct deadletter *, struct entry *))
{
    LIST_EACH (entry, list, struct entry, link) {
        if (entry->key_hash == first->key_hash &&
            entry->schedule.arrival > first->schedule.arrival &&
            bytes_equal(entry->message->key, first->message->key)) {
            change(self, entry);
        }
    }
}

void block_key(struct deadletter *self, const struct entry *entry)
{
    self->has_stored = true;
    if (entry->schedule.queue) { /* a copy's entry may have left meanwhile */
        change_later(self, scheduler_queued_with(entry), entry, block);
    }
}

void unblock_key(struct deadletter *self, struct entry *entry)
{
    unblock(self, entry);
    change_later(self, &entry->segment->dead_letters.pending, entry, unblock);
    change_later(self, scheduler_queued_with(entry), entry, unblock);
}

void deadletter_admit(struct deadletter *deadletter, struct entry *entry)
{
    bool may_exist = entry->segment->dead_letters.may_exist || deadletter->has_stored;
    if (may_exist && follows_key(deadletter, entry) && !entry_is_from_store(entry)) {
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
            block(self, entry);
        }
        scheduler_unblock(self->scheduler, entry, WAIT_LOOKUP);
    }
    page_unref(request->page);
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
    lookup->segment = page->fetch.segment;
    lookup->waiting_only = deadletter->config.policy != DEAD_LETTER_STORE;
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
