/* What the scheduler tells others of its queues. */
#include "base/json.h"
#include "core/scheduler/state.h"

#define BUSIEST_KEYS 10
#define MAX_KEY_SHOWN 200
#define MAX_ENTRIES_SEARCHED 10000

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

static enum key_state state_of_group(const struct scheduler *scheduler, const struct group *group)
{
    if (group_is_held(group)) {
        return group->failing_since != NEVER ? KEY_REFUSED : KEY_THROTTLED;
    }
    return group_may_start(scheduler, group) ? KEY_FLOWING : KEY_AT_LIMIT;
}

enum key_state scheduler_state_of(const struct scheduler *scheduler, const struct entry *entry)
{
    const struct key_queue *queue = entry->schedule.queue;
    const struct entry *head =
        queue->ordered ? LIST_FIRST_OF(&queue->entries, struct entry, link) : entry;
    bool waits = (head->schedule.waits & ~CHECKS) != 0;
    if (head->schedule.route != ROUTE_SINK || (head->schedule.waits & CHECKS)) {
        return waits ? KEY_BLOCKED : KEY_STORING;
    }
    if (key_is_paused(&scheduler->run->key_pauses, head->limit_key_hash)) {
        return KEY_PAUSED;
    }
    enum key_state state = state_of_group(scheduler, head->schedule.group);
    if (state != KEY_FLOWING) {
        return state;
    }
    if (waits) {
        return KEY_RETRYING;
    }
    return queue->ordered && queue->active > 0 ? KEY_BEHIND_RUNNING : KEY_FLOWING;
}

struct busiest {
    struct busy_key {
        weir_bytes key;
        uint32_t members;
        const struct group *group; /* one of these two */
        const struct key_queue *queue;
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

/* By its oldest queued entry. One that has none here is judged by its group. */
static enum key_state state_of_key(const struct scheduler *scheduler, const struct busy_key *busy)
{
    if (busy->queue) {
        const struct entry *head = LIST_FIRST_OF(&busy->queue->entries, struct entry, link);
        return head ? scheduler_state_of(scheduler, head) : KEY_FLOWING;
    }
    size_t left = MAX_ENTRIES_SEARCHED;
    LIST_EACH (segment, &scheduler->inflight->segments, struct segment, link) {
        LIST_EACH (entry, &segment->unfinished, struct entry, in_segment) {
            if (entry->stage == STAGE_QUEUED && entry->schedule.group == busy->group) {
                return scheduler_state_of(scheduler, entry);
            }
            if (--left == 0) {
                return state_of_group(scheduler, busy->group);
            }
        }
    }
    return state_of_group(scheduler, busy->group);
}

void scheduler_describe(const struct scheduler *scheduler, struct buffer *out)
{
    static const char *const states[] = {[KEY_FLOWING] = "flowing",
                                         [KEY_BEHIND_RUNNING] = "one at a time",
                                         [KEY_AT_LIMIT] = "at key-concurrency",
                                         [KEY_THROTTLED] = "throttled",
                                         [KEY_REFUSED] = "refused",
                                         [KEY_RETRYING] = "waits to retry",
                                         [KEY_PAUSED] = "paused",
                                         [KEY_STORING] = "waits for the store",
                                         [KEY_BLOCKED] = "blocked"};
    struct busiest busiest = {.count = 0};
    if (scheduler->groups.count > 1) {
        LIST_EACH (group, &scheduler->groups, struct group, link) {
            rank_key(&busiest, (struct busy_key){.key = group->in_map.key,
                                                 .members = group->members,
                                                 .group = group});
        }
    } else {
        LIST_EACH (queue, &scheduler->queues, struct key_queue, link) {
            rank_key(&busiest, (struct busy_key){.key = queue->in_map.key,
                                                 .members = queue->members,
                                                 .queue = queue});
        }
    }
    for (size_t i = 0; i < busiest.count; i++) {
        const struct busy_key *busy = &busiest.keys[i];
        buffer_add_text(out, i > 0 ? ",{\"key\":" : "{\"key\":");
        json_write_string(out, (weir_bytes){busy->key.data, MIN(busy->key.size, MAX_KEY_SHOWN)});
        buffer_format(out, ",\"held\":%u,\"throttled\":%s,\"state\":\"%s\"}", busy->members,
                      busy->group && group_is_held(busy->group) ? "true" : "false",
                      states[state_of_key(scheduler, busy)]);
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
