/* Picks the next entry, and answers questions about order. */
#include <assert.h>

#include "core/scheduler/state.h"

void scheduler_block_tag(struct scheduler *scheduler, size_t tag)
{
    scheduler->tags[tag].blocked = true;
}

void scheduler_unblock_tags(struct scheduler *scheduler)
{
    for (size_t i = 0; i < scheduler->config.tag_count; i++) {
        scheduler->tags[i].blocked = false;
    }
}

bool scheduler_tag_is_blocked(const struct scheduler *scheduler, size_t tag)
{
    return scheduler->tags[tag].blocked;
}

/* Tags take turns, and one that is blocked holds up no other. */
static struct key_queue *next_queue(const struct scheduler *scheduler)
{
    size_t count = scheduler->config.tag_count;
    for (size_t i = 0; i < count; i++) {
        const struct tag *tag = &scheduler->tags[(scheduler->next_tag + i) % count];
        if (tag->ready.top && !tag->blocked) {
            const struct group_tag *group = CONTAINER_OF(tag->ready.top, struct group_tag, node);
            return CONTAINER_OF(group->ready.top, struct key_queue, node);
        }
    }
    return NULL;
}

struct entry *scheduler_next(const struct scheduler *scheduler)
{
    const struct key_queue *queue = next_queue(scheduler);
    if (!queue) {
        return NULL;
    }
    struct entry *entry = queue_head(queue);
    assert(entry && entry->schedule.route == ROUTE_SINK);
    return entry;
}

struct entry *scheduler_next_diverted(const struct scheduler *scheduler)
{
    const struct key_queue *queue =
        LIST_FIRST_OF(&scheduler->diverted, struct key_queue, in_diverted);
    return queue ? queue_head(queue) : NULL;
}

struct entry *scheduler_next_in_queue(const struct entry *entry)
{
    return queue_head(entry->schedule.queue);
}

static bool may_join(const struct scheduler *scheduler, const struct entry *entry)
{
    return entry->schedule.route == ROUTE_SINK && !scheduler->tags[entry->tag].blocked &&
           group_may_start(scheduler, entry->schedule.group);
}

static int64_t rank_of_head(const struct key_queue *queue)
{
    const struct entry *head = queue ? queue_head(queue) : NULL;
    return head ? head->schedule.rank : INT64_MAX;
}

/* With one slot there is nothing to gain by overtaking, so a batch takes the oldest entry each
 * time. It ends when that entry is in an ordered queue that the batch has already left. */
static const struct key_queue *queue_of_oldest(const struct scheduler *scheduler,
                                               const struct key_queue *queue,
                                               struct batch_cursor *cursor)
{
    const struct key_queue *other = next_queue(scheduler);
    if (rank_of_head(other) < rank_of_head(queue)) {
        if (queue->ordered) {
            cursor->passed = MIN(cursor->passed, rank_of_head(queue));
        }
        queue = other;
    }
    return rank_of_head(queue) < cursor->passed ? queue : NULL;
}

struct entry *scheduler_next_in_batch(const struct scheduler *scheduler,
                                      const struct entry *previous, struct batch_cursor *cursor)
{
    const struct key_queue *queue = previous->schedule.queue;
    if (cursor->one_slot && !cursor->one_queue && goes_oldest_first(scheduler)) {
        queue = queue_of_oldest(scheduler, queue, cursor);
        if (!queue) {
            return NULL;
        }
    } else if (!queue->ordered) {
        return scheduler_next(scheduler);
    }
    struct entry *entry = queue_head(queue);
    if (entry && may_join(scheduler, entry)) {
        return entry;
    }
    return cursor->one_queue ? NULL : scheduler_next(scheduler);
}

static struct link *random_link(const struct scheduler *scheduler, const struct list *list)
{
    assert(list->count > 0);
    struct link *link = list->first;
    for (uint64_t steps = random_below(&scheduler->run->random, list->count); steps > 0; steps--) {
        link = link->next;
    }
    return link;
}

struct entry *scheduler_pick_random(const struct scheduler *scheduler, bool out_of_order)
{
    const struct key_queue *queue =
        CONTAINER_OF(random_link(scheduler, &scheduler->queues), struct key_queue, link);
    if (!queue->filed || !queue->filed->node.heap) {
        return NULL;
    }
    struct entry *entry = queue_head(queue);
    if (!queue->ordered || out_of_order) {
        entry = CONTAINER_OF(random_link(scheduler, &queue->entries), struct entry, link);
    }
    return entry->schedule.waits == 0 && may_join(scheduler, entry) ? entry : NULL;
}

bool scheduler_would_overtake(const struct entry *entry)
{
    const struct key_queue *queue = entry->schedule.queue;
    return queue->ordered && queue->entries.first != &entry->link;
}

bool scheduler_is_alone_in_queue(const struct entry *entry)
{
    return entry->schedule.queue && entry->schedule.queue->members == 1;
}

bool scheduler_keeps_order(const struct entry *entry)
{
    return entry->schedule.queue->ordered;
}

size_t scheduler_count_behind(const struct entry *entry)
{
    const struct key_queue *queue = entry->schedule.queue;
    return queue->ordered ? queue->entries.count : 0;
}

bool scheduler_is_ready(const struct entry *entry)
{
    const struct key_queue *queue = entry->schedule.queue;
    return queue->filed && queue->entries.first == &entry->link;
}

const struct list *scheduler_queued_with(const struct entry *entry)
{
    return &entry->schedule.queue->entries;
}

const struct list *scheduler_running_with(const struct entry *entry)
{
    const struct key_queue *queue = entry->schedule.queue;
    return queue->running.count == queue->active ? &queue->running : NULL;
}

struct entry *scheduler_successor(const struct entry *entry, const struct entry *previous)
{
    const struct key_queue *queue = entry->schedule.queue;
    if (!queue || !queue->ordered) {
        return NULL;
    }
    struct link *link = previous ? previous->link.next : queue->entries.first;
    for (; link; link = link->next) {
        struct entry *other = CONTAINER_OF(link, struct entry, link);
        if (other->schedule.arrival > entry->schedule.arrival && other->segment == entry->segment) {
            return other;
        }
    }
    return NULL;
}

void scheduler_void_after_failures(weir_message *const *messages, size_t count)
{
    size_t first = 0;
    while (first < count && messages[first]->verdict == WEIR_ACK) {
        first++;
    }
    for (size_t i = first; i < count; i++) {
        struct key_queue *queue = messages[i]->entry->schedule.queue;
        if (queue->saw_failure && messages[i]->verdict != WEIR_BUSY) {
            messages[i]->verdict = 0;
        }
        if (messages[i]->verdict != WEIR_ACK) {
            queue->saw_failure = queue->ordered;
        }
    }
    for (size_t i = first; i < count; i++) {
        messages[i]->entry->schedule.queue->saw_failure = false;
    }
}
