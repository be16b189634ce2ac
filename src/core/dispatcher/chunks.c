/* Chunks: several messages for a quick handler, which one worker takes one by one.
 *
 * Handing a message to another thread costs more than such a handler does. A chunk that meets a
 * slow message is cut back to that message, so that nothing waits behind it for more than a moment.
 */
#include "core/dispatcher/state.h"

#define STUCK_TIME WEIR_MILLIS(5) /* on one message */

void chunk_start(struct dispatcher *self, struct active_delivery *active)
{
    list_append(&self->chunks, &active->in_chunks);
    active->seen_taken = 0;
    active->seen_at = self->run->now;
    run_due(self->run, self->run->now + STUCK_TIME);
}

uint32_t chunk_finish(struct dispatcher *self, const struct active_delivery *active)
{
    uint32_t tried = active->end - active->first;
    while (tried > 1 && active->messages[active->first + tried - 1]->verdict == 0) {
        tried--;
    }
    /* The next may be twice as long, if that will take half the time that a chunk may. */
    weir_duration affordable = MAX_CHUNK_TIME / 2 * tried / MAX(active->delivery.took, 1);
    uint32_t max = MIN(MAX(2 * tried, self->chunk_size), MAX_CHUNK_SIZE);
    self->chunk_size = (uint32_t)MAX(MIN(affordable, max), 1);
    return tried;
}

void chunk_take_back(struct dispatcher *self, struct active_delivery *active)
{
    struct delivery *delivery = &active->delivery;
    uint32_t taken =
        atomic_exchange_explicit(&delivery->taken, delivery->count, memory_order_acq_rel);
    list_remove(&active->in_chunks);
    while (active->end > taken) {
        tracker_requeue(active->messages[--active->end]->entry, false);
    }
    for (; active->first + 1 < active->end; active->first++) {
        verdict_ack(self, active, active->messages[active->first]->entry);
    }
}

static bool is_stuck(struct dispatcher *self, struct active_delivery *active)
{
    if (!run_due(self->run, active->seen_at + STUCK_TIME)) {
        return false;
    }
    uint32_t taken = atomic_load_explicit(&active->delivery.taken, memory_order_relaxed);
    if (taken > 0 && taken == active->seen_taken) {
        self->chunk_size = MAX(self->chunk_size / 4, 1);
        return true;
    }
    active->seen_taken = taken;
    active->seen_at = self->run->now;
    run_due(self->run, self->run->now + STUCK_TIME);
    return false;
}

void chunks_watch(struct dispatcher *self)
{
    LIST_EACH (active, &self->chunks, struct active_delivery, in_chunks) {
        if (run_stopping(self->run) || self->run->paused || is_stuck(self, active)) {
            chunk_take_back(self, active);
        }
    }
}
