/* Keeps a key's good messages out of the broker's dead-letter queue.
 *
 * An ordered broker sends a failed message again together with those behind it, and counts a
 * receive for each. They would all reach its limit at once. So while a failed message with others
 * behind it may come back, the queue is received from one message at a time. */
#include <stdlib.h>

#include "core/tracker/lease/state.h"

/* How long past its delay a message may take to come back, before it is taken to be gone. */
#define RETURN_TIME WEIR_SECONDS(60)

struct returned {
    struct link link;
    uint64_t key_hash, id_hash;
    weir_time expires;
};

static struct returned *find(const struct lease_tracker *self, const struct entry *entry)
{
    LIST_EACH (returned, &self->returned, struct returned, link) {
        if (returned->key_hash == entry->key_hash) {
            return returned;
        }
    }
    return NULL;
}

static void forget(struct lease_tracker *self, struct returned *returned)
{
    list_remove(&returned->link);
    free(returned);
    self->segment.receives_singly = self->returned.first != NULL;
}

weir_duration redrive_note_failure(struct lease_tracker *self, const struct entry *entry,
                                   weir_duration delay)
{
    weir_time now = self->run->now;
    struct returned *returned = find(self, entry);
    if (!returned) {
        if (!self->traits->ordered || !self->traits->redrives ||
            !scheduler_successor(entry, NULL)) {
            return delay;
        }
        returned = calloc(1, sizeof *returned);
        if (!returned) {
            run_fail_no_memory(self->run);
            return delay;
        }
        list_append(&self->returned, &returned->link);
        self->segment.receives_singly = true;
    }
    delay = MAX(delay, self->segment.read.batches_until - now);
    returned->key_hash = entry->key_hash;
    returned->id_hash = bytes_hash(entry->message->id, 0);
    returned->expires = time_after(time_after(now, delay), RETURN_TIME);
    return delay;
}

void redrive_note_progress(struct lease_tracker *self, const struct entry *entry, bool delivered)
{
    struct returned *returned = find(self, entry);
    if (!returned) {
        return;
    }
    if (delivered || returned->id_hash != bytes_hash(entry->message->id, 0)) {
        forget(self, returned);
    } else {
        returned->expires = time_after(self->run->now, self->traits->max_lease);
    }
}

void redrive_expire(struct lease_tracker *self, weir_time time)
{
    LIST_EACH (returned, &self->returned, struct returned, link) {
        if (returned->expires <= time) {
            forget(self, returned);
        }
    }
}
