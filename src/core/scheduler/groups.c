/* The upper level: a group for each limit key. */
#include <assert.h>
#include <stdlib.h>

#include "core/scheduler/state.h"

/* A group's rank is its count of running deliveries, and then the rank of its turn. */
#define RANKS_PER_DELIVERY ((int64_t)1 << 48)
#define MAX_RANKED_DELIVERIES 30000

static void refile(struct scheduler *scheduler, struct group *group)
{
    for (size_t i = 0; i < scheduler->config.tag_count; i++) {
        heap_remove(&group->tags[i].node);
        group_update(scheduler, &group->tags[i]);
    }
}

struct group *group_new(struct scheduler *scheduler, weir_bytes key, uint64_t hash)
{
    size_t tag_count = scheduler->config.tag_count;
    struct group *group = malloc(sizeof *group + tag_count * sizeof *group->tags + key.size);
    if (!group) {
        return NULL;
    }
    char *copy = memcpy(group->tags + tag_count, key.data, key.size);
    *group =
        (struct group){.in_map = {.key = {copy, key.size}, .hash = hash}, .failing_since = NEVER};
    for (size_t i = 0; i < tag_count; i++) {
        group->tags[i] = (struct group_tag){.group = group};
    }
    if (!map_add(&scheduler->by_limit_key, &group->in_map)) {
        free(group);
        return NULL;
    }
    list_append(&scheduler->groups, &group->link);
    if (scheduler->groups.count == 2) {
        refile(scheduler, scheduler->shared_group);
    }
    return group;
}

/* An ordered key that is its own limit key has one delivery at a time, and waits with its first
 * entry. So unless it has a rate, a group would add nothing. */
static bool needs_group(const struct scheduler *scheduler, const struct entry *entry)
{
    enum order order = scheduler->config.order;
    if (entry->limit_key.size == 0) {
        return false;
    }
    return scheduler->key_rates || order == ORDER_NONE ||
           (order == ORDER_KEY && scheduler->config.has_limit_key);
}

static struct group *group_open(struct scheduler *scheduler, weir_bytes key, uint64_t hash)
{
    struct map_entry *found = map_find(&scheduler->by_limit_key, key, hash);
    return found ? CONTAINER_OF(found, struct group, in_map) : group_new(scheduler, key, hash);
}

static void free_if_unused(struct scheduler *scheduler, struct group *group)
{
    while (group && group->members == 0 && !group->children.first &&
           group != scheduler->shared_group) {
        struct group *parent = group->parent;
        assert(group->running == 0 && !group->tags[0].node.heap);
        heap_remove(&group->timer);
        list_remove(&group->link);
        list_remove(&group->in_parent);
        map_remove(&scheduler->by_limit_key, &group->in_map);
        free(group);
        group = parent;
    }
}

/* NULL without memory. */
static struct group *group_for(struct scheduler *scheduler, const struct entry *entry)
{
    struct group *group = group_open(scheduler, entry->limit_key, entry_group_hash(entry));
    if (!group || group->parent || entry->host_hash == 0 ||
        scheduler->config.key_concurrency == 0) {
        return group;
    }
    group->parent = group_open(scheduler, entry->limit_key, entry->limit_key_hash);
    if (!group->parent) {
        free_if_unused(scheduler, group);
        return NULL;
    }
    list_append(&group->parent->children, &group->in_parent);
    return group;
}

bool group_join(struct scheduler *scheduler, struct entry *entry)
{
    struct group *group =
        needs_group(scheduler, entry) ? group_for(scheduler, entry) : scheduler->shared_group;
    if (!group) {
        return false;
    }
    group->members++;
    entry->schedule.group = group;
    return true;
}

void group_leave(struct scheduler *scheduler, struct entry *entry)
{
    struct group *group = entry->schedule.group;
    entry->schedule.group = NULL;
    if (--group->members == 0) {
        free_if_unused(scheduler, group);
    }
}

void group_update(struct scheduler *scheduler, struct group_tag *tag)
{
    const struct group *group = tag->group;
    if (!tag->ready.top || !group_may_start(scheduler, group)) {
        heap_remove(&tag->node);
        return;
    }
    if (tag->node.heap && scheduler->groups.count == 1) {
        return; /* its rank does not matter until there is another */
    }
    int64_t rank = tag->ready.top->rank;
    if (rank != FIRST_RANK && !goes_oldest_first(scheduler)) {
        if (tag->node.heap) {
            return; /* it keeps its place in the rotation */
        }
        rank = scheduler->ranks++;
    }
    rank += MIN(group->running, MAX_RANKED_DELIVERIES) * RANKS_PER_DELIVERY;
    if (!tag->node.heap || tag->node.rank != rank) {
        heap_put(&scheduler->tags[tag - group->tags].ready, &tag->node, rank);
    }
}

static void count_running(struct scheduler *scheduler, struct group *group, int sign)
{
    struct group *key = group->parent ? group->parent : group;
    bool could_start = key->running + key->children_running < scheduler->config.key_concurrency;
    group->running += (uint32_t)sign;
    if (group->parent) {
        key->children_running += (uint32_t)sign;
    }
    refile(scheduler, group);
    if (key->children.first &&
        could_start != (key->running + key->children_running < scheduler->config.key_concurrency)) {
        refile(scheduler, key);
        LIST_EACH (child, &key->children, struct group, in_parent) {
            refile(scheduler, child);
        }
    }
}

void scheduler_count_delivery(struct scheduler *scheduler, weir_message *const *messages,
                              size_t count)
{
    if (scheduler->groups.count == 1) {
        return;
    }
    uint64_t delivery = ++scheduler->deliveries;
    /* A chunk gives up its first messages early, so the last of each group stands for it. */
    for (size_t i = count; i-- > 0;) {
        struct entry *entry = messages[i]->entry;
        struct group *group = entry->schedule.group;
        if (group != scheduler->shared_group && group->delivery != delivery) {
            group->delivery = delivery;
            entry->schedule.counted = true;
            count_running(scheduler, group, 1);
        }
    }
}

void scheduler_end_delivery(struct scheduler *scheduler, struct entry *entry)
{
    list_remove(&entry->link);
    if (entry->schedule.counted) {
        entry->schedule.counted = false;
        count_running(scheduler, entry->schedule.group, -1);
    }
}

void group_hold(struct scheduler *scheduler, struct group *group, weir_time until)
{
    assert(group != scheduler->shared_group);
    if (until > scheduler->run->now) {
        heap_put(&scheduler->held_groups, &group->timer, until);
    } else {
        heap_remove(&group->timer);
    }
    refile(scheduler, group);
}

bool scheduler_has_group(const struct entry *entry)
{
    return entry->schedule.group->in_map.key.size > 0;
}

bool scheduler_has_other_groups(const struct scheduler *scheduler)
{
    return scheduler->groups.count > 2; /* one is the shared group */
}

bool scheduler_group_may_start(const struct scheduler *scheduler, const struct entry *entry)
{
    return group_may_start(scheduler, entry->schedule.group);
}

weir_time scheduler_group_due(const struct entry *entry)
{
    return entry->schedule.group->due;
}

weir_time scheduler_group_failing_since(const struct entry *entry)
{
    return entry->schedule.group->failing_since;
}
