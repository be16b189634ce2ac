/* What is the same for both kinds of tracker. */
#include "core/tracker/tracker.h"

#include <assert.h>

void tracker_nack_successors(struct entry *entry, weir_duration delay)
{
    struct entry *successor = scheduler_successor(entry, NULL);
    while (successor) {
        struct entry *next = scheduler_successor(entry, successor);
        tracker_nack(successor, delay);
        successor = next;
    }
}

uint32_t tracker_nack_queued(struct segment *segment, int64_t arrival)
{
    uint32_t count = 0;
    LIST_EACH (entry, &segment->unfinished, struct entry, in_segment) {
        if (entry->stage == STAGE_QUEUED && entry->schedule.arrival > arrival) {
            tracker_nack(entry, 0);
            count++;
        }
    }
    return count;
}

bool tracker_lets_start(const struct entry *entry)
{
    const struct segment *segment = entry->segment;
    bool past_halt =
        segment->halted_at && entry->schedule.arrival > segment->halted_at->schedule.arrival;
    return segment->state == SEGMENT_ACTIVE && !past_halt && !entry->lease_lost;
}

bool tracker_requeue(struct entry *entry, bool last)
{
    assert(entry->stage == STAGE_ACTIVE);
    if (tracker_lets_start(entry)) {
        scheduler_requeue(entry->segment->tracker->context.scheduler, entry, last);
        return true;
    }
    tracker_nack_successors(entry, 0);
    tracker_nack(entry, 0);
    return false;
}

struct segment *tracker_next_lost(struct tracker *tracker)
{
    return LIST_SHIFT(&tracker->lost, struct segment, in_lost);
}

weir_duration redelivery_delay(struct run *run, const struct retry_schedule *backoff,
                               const struct entry *entry)
{
    weir_duration delay = retry_delay(backoff, MAX(entry->message->receive_count, 1), &run->random);
    /* Brokers count in seconds, and rounding up would turn jitter into a whole one. */
    return delay > WEIR_SECONDS(1) ? delay - delay % WEIR_SECONDS(1) : delay;
}
