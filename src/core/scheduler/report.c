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
    const struct group *group = entry->schedule.group;
    size_t keys = scheduler->groups.count - 1;
    if (!group_is_held(group) || group->members <= 1 ||
        group->members * keys < scheduler->counts.parked) {
        return 0;
    }
    double delay = (double)group->interval * (double)group->members;
    return (weir_duration)MIN(MAX(delay, 1), 0x1p62);
}

struct busiest {
    struct busy_key {
        weir_bytes key;
        uint32_t members;
        bool throttled;
    } keys[BUSIEST_KEYS + 1];
    size_t count;
};

static void rank_key(struct busiest *busiest, struct busy_key key)
{
    if (key.key.size == 0 || key.members == 0) {
        return;
    }
    size_t at = busiest->count;
    for (; at > 0 && busiest->keys[at - 1].members < key.members; at--) {
        busiest->keys[at] = busiest->keys[at - 1];
    }
    busiest->keys[at] = key;
    busiest->count = MIN(busiest->count + 1, BUSIEST_KEYS);
}

void scheduler_describe(const struct scheduler *scheduler, struct buffer *out)
{
    struct busiest busiest = {.count = 0};
    if (scheduler->groups.count > 1) {
        LIST_EACH (group, &scheduler->groups, struct group, link) {
            rank_key(&busiest, (struct busy_key){.key = group->in_map.key,
                                                 .members = group->members,
                                                 .throttled = group_is_held(group)});
        }
    } else {
        LIST_EACH (queue, &scheduler->queues, struct key_queue, link) {
            rank_key(&busiest,
                     (struct busy_key){.key = queue->in_map.key, .members = queue->members});
        }
    }
    for (size_t i = 0; i < busiest.count; i++) {
        const struct busy_key *busy = &busiest.keys[i];
        buffer_add_text(out, i > 0 ? ",{\"key\":" : "{\"key\":");
        json_write_string(out, (weir_bytes){busy->key.data, MIN(busy->key.size, MAX_KEY_SHOWN)});
        buffer_format(out, ",\"held\":%u,\"throttled\":%s}", busy->members,
                      busy->throttled ? "true" : "false");
    }
}

struct recount {
    struct scheduler_counts counts;
    uint32_t active, backing_off, deliveries;
};

static void count_entry(const struct entry *entry, struct recount *recount)
{
    if (entry->schedule.counted) {
        recount->deliveries++;
    }
    if (entry->stage == STAGE_ACTIVE) {
        recount->active++;
    }
    if (entry->stage != STAGE_QUEUED) {
        return;
    }
    recount->counts.queued++;
    if (!entry->permit) {
        recount->counts.parked++;
    } else if (entry->schedule.fresh) {
        recount->counts.fresh++;
    }
    if (entry->schedule.waits & CHECKS) {
        recount->counts.checking++;
    }
    if (entry->schedule.waits & ~CHECKS) {
        recount->backing_off++;
    }
}

static void count_entries(const struct inflight *inflight, struct recount *recount)
{
    LIST_EACH (segment, &inflight->segments, struct segment, link) {
        LIST_EACH (entry, &segment->unfinished, struct entry, in_segment) {
            count_entry(entry, recount);
        }
    }
}

const char *scheduler_check(const struct scheduler *scheduler, const struct inflight *from_store)
{
    struct recount recount = {.counts.parkings = scheduler->counts.parkings};
    count_entries(scheduler->inflight, &recount);
    if (from_store) {
        count_entries(from_store, &recount);
    }
    uint32_t in_queues = recount.active + recount.counts.queued;
    uint32_t in_groups = in_queues;
    LIST_EACH (queue, &scheduler->queues, struct key_queue, link) {
        in_queues -= queue->members;
        recount.active -= queue->active;
        recount.backing_off -= queue->backing_off;
        if (queue->ordered) {
            recount.counts.behind += queue->members - 1;
        }
    }
    LIST_EACH (group, &scheduler->groups, struct group, link) {
        in_groups -= group->members;
        recount.deliveries -= group->running;
    }
    if (in_queues != 0 || recount.active != 0 || recount.backing_off != 0) {
        return "the members of the queues";
    }
    if (in_groups != 0 || recount.deliveries != 0) {
        return "the members of the groups";
    }
    if (memcmp(&recount.counts, &scheduler->counts, sizeof recount.counts) != 0) {
        return "the scheduler's counts";
    }
    return NULL;
}
