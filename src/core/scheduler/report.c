/* What the scheduler tells others of its queues. */
#include "base/json.h"
#include "core/scheduler/state.h"

#define BUSIEST_KEYS 10
#define MAX_KEY_SHOWN 200

const struct scheduler_counts *scheduler_counts(const struct scheduler *scheduler)
{
    return &scheduler->counts;
}

weir_duration scheduler_overflow_delay(const struct scheduler *scheduler, const struct entry *entry)
{
    const struct key_queue *queue = entry->schedule.queue;
    size_t length = queue->entries.count;
    if (!queue_is_throttled(scheduler, queue) || length <= 1 ||
        length * scheduler->queues.count < scheduler->counts.parked) {
        return 0;
    }
    double delay = (double)queue->interval * (double)length;
    return (weir_duration)MIN(MAX(delay, 1), 0x1p62);
}

void scheduler_describe(const struct scheduler *scheduler, struct buffer *out)
{
    const struct key_queue *busiest[BUSIEST_KEYS + 1];
    size_t count = 0;
    LIST_EACH (queue, &scheduler->queues, struct key_queue, link) {
        if (queue->in_map.key.size == 0) {
            continue;
        }
        size_t at = count;
        for (; at > 0 && busiest[at - 1]->members < queue->members; at--) {
            busiest[at] = busiest[at - 1];
        }
        busiest[at] = queue;
        count = MIN(count + 1, BUSIEST_KEYS);
    }
    for (size_t i = 0; i < count; i++) {
        weir_bytes key = busiest[i]->in_map.key;
        buffer_add_text(out, i > 0 ? ",{\"key\":" : "{\"key\":");
        json_write_string(out, (weir_bytes){key.data, MIN(key.size, MAX_KEY_SHOWN)});
        buffer_format(out, ",\"held\":%u,\"throttled\":%s}", busiest[i]->members,
                      queue_is_throttled(scheduler, busiest[i]) ? "true" : "false");
    }
}

static void count_queued(const struct segment *segment, struct scheduler_counts *counts,
                         uint32_t *backing_off)
{
    LIST_EACH (entry, &segment->unfinished, struct entry, in_segment) {
        if (entry->stage != STAGE_QUEUED) {
            continue;
        }
        counts->queued++;
        if (!entry->permit) {
            counts->parked++;
        }
        if (entry->schedule.fresh) {
            counts->fresh++;
        }
        if (entry->schedule.waits & WAIT_BACKOFF) {
            ++*backing_off;
        }
    }
}

const char *scheduler_check(const struct scheduler *scheduler)
{
    const uint32_t *at_stage = scheduler->inflight->at_stage;
    struct scheduler_counts counts = {0};
    uint32_t backing_off = 0;
    LIST_EACH (segment, &scheduler->inflight->segments, struct segment, link) {
        count_queued(segment, &counts, &backing_off);
    }
    uint32_t members = 0;
    uint32_t active = 0;
    LIST_EACH (queue, &scheduler->queues, struct key_queue, link) {
        members += queue->members;
        active += queue->active;
        backing_off -= queue->backing_off;
        if (queue->ordered) {
            counts.behind += queue->members - 1;
        }
    }
    if (active != at_stage[STAGE_ACTIVE] || members != active + at_stage[STAGE_QUEUED]) {
        return "the members of the queues";
    }
    if (backing_off != 0) {
        return "the entries that are backing off";
    }
    if (memcmp(&counts, &scheduler->counts, sizeof counts) != 0) {
        return "the scheduler's counts";
    }
    return NULL;
}
