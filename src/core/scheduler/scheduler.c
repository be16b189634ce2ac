/* Keeps each entry in its queue, and each queue where the picking will find it. */
#include <assert.h>
#include <stdlib.h>

#include "core/scheduler/state.h"

/* A limit may change, or be topped up by another thread, so no key sleeps longer than this. */
#define MAX_THROTTLE WEIR_MILLIS(500)
#define MIN_THROTTLE WEIR_MILLIS(2)
/* With many keys nearly every entry makes a queue, so those of the usual size are used again. */
#define USUAL_KEY_SIZE 40
#define MAX_SPARE_QUEUES 2048

struct scheduler *scheduler_new(struct run *run, struct inflight *inflight,
                                struct scheduler_config config)
{
    assert(config.tag_count > 0 && config.order != ORDER_DEFAULT);
    struct scheduler *scheduler =
        calloc(1, sizeof *scheduler + config.tag_count * sizeof(struct tag));
    if (scheduler) {
        scheduler->run = run;
        scheduler->inflight = inflight;
        scheduler->config = config;
    }
    return scheduler;
}

void scheduler_free(struct scheduler *scheduler)
{
    if (!scheduler) {
        return;
    }
    LIST_EACH (queue, &scheduler->queues, struct key_queue, link) {
        free(queue);
    }
    LIST_EACH (queue, &scheduler->spare, struct key_queue, link) {
        free(queue);
    }
    map_free(&scheduler->by_key);
    free(scheduler);
}

void scheduler_set_key_rates(struct scheduler *scheduler, bool on)
{
    scheduler->key_rates = on;
}

void scheduler_set_fresh_first(struct scheduler *scheduler, bool on)
{
    scheduler->fresh_first = on;
}

static struct key_queue *queue_open(struct scheduler *scheduler, weir_bytes key, uint64_t hash,
                                    bool ordered)
{
    struct map_entry *found = map_find(&scheduler->by_key, key, hash);
    if (found) {
        return CONTAINER_OF(found, struct key_queue, in_map);
    }
    struct key_queue *queue = NULL;
    if (key.size <= USUAL_KEY_SIZE) {
        queue = LIST_SHIFT(&scheduler->spare, struct key_queue, link);
    }
    if (!queue) {
        queue = malloc(sizeof *queue + MAX(key.size, USUAL_KEY_SIZE));
    }
    if (!queue) {
        return NULL;
    }
    *queue = (struct key_queue){.in_map = {.key = {queue->key, key.size}, .hash = hash},
                                .ordered = ordered};
    memcpy(queue->key, key.data, key.size);
    if (!map_add(&scheduler->by_key, &queue->in_map)) {
        free(queue);
        return NULL;
    }
    list_append(&scheduler->queues, &queue->link);
    return queue;
}

static void queue_close(struct scheduler *scheduler, struct key_queue *queue)
{
    assert(queue->active == 0 && queue->backing_off == 0 && !queue->entries.first);
    heap_remove(&queue->node);
    list_remove(&queue->in_failed);
    list_remove(&queue->link);
    map_remove(&scheduler->by_key, &queue->in_map);
    if (queue->in_map.key.size <= USUAL_KEY_SIZE && scheduler->spare.count < MAX_SPARE_QUEUES) {
        list_prepend(&scheduler->spare, &queue->link);
    } else {
        free(queue);
    }
}

static struct key_queue *queue_for(struct scheduler *scheduler, const struct entry *entry)
{
    enum order order = scheduler->config.order;
    weir_bytes key = entry->message->key;
    if (order != ORDER_ALL && key.size > 0 && (order == ORDER_KEY || scheduler->key_rates)) {
        return queue_open(scheduler, key, entry->key_hash, order == ORDER_KEY);
    }
    /* These queues have no key, and are told apart by their hash alone. */
    uint64_t name = (uint64_t)entry->segment->range.id << 32;
    if (order != ORDER_ALL) {
        name |= entry->tag;
    }
    return queue_open(scheduler, bytes_of(""), random_next(&name), order == ORDER_ALL);
}

static bool goes_first(const struct scheduler *scheduler, const struct entry *entry)
{
    return scheduler->fresh_first && entry->schedule.fresh;
}

static int64_t rank_of_queue(struct scheduler *scheduler, const struct entry *next)
{
    if (goes_first(scheduler, next)) {
        return INT64_MIN;
    }
    return goes_oldest_first(scheduler) ? next->schedule.rank : scheduler->ranks++;
}

/* Files the queue where it belongs, after a change to it or to its first entry. */
static void queue_update(struct scheduler *scheduler, struct key_queue *queue)
{
    struct entry *next = queue->ordered && queue->active > 0 ? NULL : queue_head(queue);
    if (next && next->segment->paused) {
        next = NULL;
    }
    if (!next || !next->attempt.failed) {
        list_remove(&queue->in_failed);
    } else if (!queue->in_failed.list) {
        list_append(&scheduler->failed, &queue->in_failed);
    }
    if (queue_is_throttled(scheduler, queue)) {
        return;
    }
    if (!next || next->attempt.failed) {
        heap_remove(&queue->node);
        return;
    }
    struct heap *ready = &scheduler->tags[next->tag].ready;
    if (queue->node.heap != ready) {
        heap_put(ready, &queue->node, rank_of_queue(scheduler, next));
    }
}

void scheduler_update(struct scheduler *scheduler, struct entry *entry)
{
    if (entry->stage == STAGE_QUEUED) {
        queue_update(scheduler, entry->schedule.queue);
    }
}

void scheduler_park(struct scheduler *scheduler, struct entry *entry)
{
    assert(entry->stage == STAGE_QUEUED);
    if (entry->permit) {
        scheduler->counts.parked++;
        entry_release_permit(scheduler->inflight, entry);
    }
}

/* From the back, since those in front were parked by an earlier call. */
static void park_queue(struct scheduler *scheduler, struct key_queue *queue)
{
    struct entry *entry = LINK_OWNER(queue->entries.last, struct entry, link);
    while (entry && entry->permit) {
        scheduler_park(scheduler, entry);
        entry = LINK_OWNER(entry->link.previous, struct entry, link);
    }
}

static void link_unordered(struct key_queue *queue, struct entry *entry, bool last)
{
    if (entry->schedule.waits == 0) {
        list_insert(&queue->entries, last ? queue->entries.last : NULL, &entry->link);
    }
}

/* An entry that comes back belongs first, unless it was taken out of order for a trial. */
static void link_by_arrival(struct key_queue *queue, struct entry *entry)
{
    struct link *previous = NULL;
    LIST_EACH (other, &queue->entries, struct entry, link) {
        if (other->schedule.arrival > entry->schedule.arrival) {
            break;
        }
        previous = &other->link;
    }
    list_insert(&queue->entries, previous, &entry->link);
}

static void begin_queued(struct scheduler *scheduler, struct entry *entry)
{
    entry_set_stage(scheduler->inflight, entry, STAGE_QUEUED);
    scheduler->counts.queued++;
    if (!entry->permit) {
        scheduler->counts.parked++;
    }
    if (entry->schedule.fresh) {
        scheduler->counts.fresh++;
    }
}

static void end_queued(struct scheduler *scheduler, struct entry *entry)
{
    list_remove(&entry->link);
    scheduler->counts.queued--;
    if (!entry->permit) {
        scheduler->counts.parked--;
    }
    if (entry->schedule.fresh) {
        scheduler->counts.fresh--;
    }
}

static void end_active(struct entry *entry)
{
    assert(entry->stage == STAGE_ACTIVE && entry->schedule.queue->active > 0);
    list_remove(&entry->link);
    entry->schedule.queue->active--;
}

bool scheduler_add(struct scheduler *scheduler, struct entry *entry)
{
    assert(entry->stage == STAGE_NEW && entry->tag < scheduler->config.tag_count);
    entry->schedule.fresh = true;
    struct key_queue *queue = queue_for(scheduler, entry);
    if (!queue) {
        return false;
    }
    if (queue->ordered && queue->members > 0) {
        scheduler->counts.behind++;
    }
    queue->members++;
    entry->schedule.queue = queue;
    entry->schedule.arrival = entry->schedule.rank = scheduler->ranks++;
    begin_queued(scheduler, entry);
    if (queue->ordered) {
        list_append(&queue->entries, &entry->link);
    } else {
        link_unordered(queue, entry, !goes_first(scheduler, entry));
    }
    if (queue_is_throttled(scheduler, queue) || (queue->ordered && queue->backing_off > 0)) {
        scheduler_park(scheduler, entry);
    }
    if (queue->entries.first == &entry->link) {
        queue_update(scheduler, queue);
    }
    return true;
}

void scheduler_take(struct scheduler *scheduler, struct entry *entry)
{
    struct key_queue *queue = entry->schedule.queue;
    assert(entry->stage == STAGE_QUEUED && entry->schedule.waits == 0);
    end_queued(scheduler, entry);
    entry_set_stage(scheduler->inflight, entry, STAGE_ACTIVE);
    queue->active++;
    if (!queue_is_throttled(scheduler, queue)) {
        heap_remove(&queue->node); /* so that it goes behind the other queues */
    }
    queue_update(scheduler, queue);
}

void scheduler_start(struct scheduler *scheduler, struct entry *entry)
{
    assert(!entry->attempt.failed);
    scheduler->next_tag = entry->tag + 1;
    scheduler_take(scheduler, entry);
    entry->schedule.fresh = false;
}

void scheduler_requeue(struct scheduler *scheduler, struct entry *entry, bool last)
{
    struct key_queue *queue = entry->schedule.queue;
    end_active(entry);
    begin_queued(scheduler, entry);
    if (last) {
        entry->schedule.rank = scheduler->ranks++;
    }
    if (queue->ordered) {
        link_by_arrival(queue, entry);
    } else {
        link_unordered(queue, entry, last);
    }
    queue_update(scheduler, queue);
}

void scheduler_remove(struct scheduler *scheduler, struct entry *entry)
{
    struct key_queue *queue = entry->schedule.queue;
    if (!queue) {
        return;
    }
    if (entry->stage == STAGE_ACTIVE) {
        end_active(entry);
    } else {
        end_queued(scheduler, entry);
        if (entry->schedule.waits & WAIT_BACKOFF) {
            queue->backing_off--;
            heap_remove(&entry->timer);
        }
    }
    entry->schedule.queue = NULL;
    if (--queue->members == 0) {
        queue_close(scheduler, queue);
        return;
    }
    if (queue->ordered) {
        scheduler->counts.behind--;
    }
    queue_update(scheduler, queue);
}

static void set_waits(struct scheduler *scheduler, struct entry *entry, unsigned waits)
{
    unsigned changed = entry->schedule.waits ^ waits;
    if (entry->stage > STAGE_QUEUED || changed == 0) {
        return;
    }
    entry->schedule.waits = (uint8_t)waits;
    struct key_queue *queue = entry->schedule.queue;
    if (!queue) {
        return;
    }
    if (changed & waits & WAIT_BACKOFF) {
        queue->backing_off++;
    } else if (changed & WAIT_BACKOFF) {
        queue->backing_off--;
    }
    if (!queue->ordered) {
        list_remove(&entry->link);
        link_unordered(queue, entry, changed != WAIT_BACKOFF); /* after a back-off it goes first */
    }
    queue_update(scheduler, queue);
}

void scheduler_block(struct scheduler *scheduler, struct entry *entry, enum wait why)
{
    set_waits(scheduler, entry, entry->schedule.waits | why);
}

void scheduler_unblock(struct scheduler *scheduler, struct entry *entry, enum wait why)
{
    set_waits(scheduler, entry, entry->schedule.waits & ~(unsigned)why);
}

void scheduler_back_off(struct scheduler *scheduler, struct entry *entry, weir_duration delay)
{
    assert(entry->stage == STAGE_QUEUED);
    scheduler_block(scheduler, entry, WAIT_BACKOFF);
    heap_put(&scheduler->backoffs, &entry->timer, time_after(scheduler->run->now, delay));
    if (entry->schedule.queue->ordered) {
        park_queue(scheduler, entry->schedule.queue);
    }
    scheduler_park(scheduler, entry);
}

void scheduler_throttle(struct scheduler *scheduler, struct entry *entry, weir_time until)
{
    struct key_queue *queue = entry->schedule.queue;
    weir_time now = scheduler->run->now;
    weir_duration wait = until == NEVER ? MIN_THROTTLE : until - now;
    queue->interval = MAX(wait, queue->interval / 2);
    heap_put(&scheduler->throttled, &queue->node, now + MAX(MIN(wait, MAX_THROTTLE), 1));
    park_queue(scheduler, queue);
}

void scheduler_pause_segment(struct scheduler *scheduler, struct segment *segment, bool paused)
{
    assert(scheduler->config.order == ORDER_ALL);
    const struct entry *first = LIST_FIRST_OF(&segment->unfinished, struct entry, in_segment);
    segment->paused = paused;
    if (first && first->schedule.queue) {
        queue_update(scheduler, first->schedule.queue);
    }
}

void scheduler_turn(struct scheduler *scheduler)
{
    weir_time now = scheduler->run->now;
    for (struct heap_node *node; (node = heap_take(&scheduler->backoffs, now));) {
        scheduler_unblock(scheduler, CONTAINER_OF(node, struct entry, timer), WAIT_BACKOFF);
    }
    for (struct heap_node *node; (node = heap_take(&scheduler->throttled, now));) {
        queue_update(scheduler, CONTAINER_OF(node, struct key_queue, node));
    }
}

weir_time scheduler_next_timer(const struct scheduler *scheduler)
{
    return MIN(heap_lowest(&scheduler->backoffs), heap_lowest(&scheduler->throttled));
}
