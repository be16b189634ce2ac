/* A segmented queue, after a table whose rows are deleted. It has no broker: each process knows
 * only what it holds itself. Replies come in the order of the calls' effects. */
#include "base/error.h"
#include "world.h"

static struct holding *holding_of(struct process *process, struct item *item)
{
    struct holding *holding = &item->holdings[process - process->world->processes];
    if (holding->life != process->life) {
        *holding = (struct holding){.life = process->life};
    }
    return holding;
}

static bool is_read_by(const struct process *process, const struct item *item)
{
    for (size_t i = 0; i < process->range_count; i++) {
        if (range_contains(process->ranges[i], hash_of(item))) {
            return true;
        }
    }
    return false;
}

static void fetch_arrives(struct process *process, void *job)
{
    struct world *world = process->world;
    struct fetch *fetch = job;
    if (fetch_fails(process, fetch)) {
        return;
    }
    for (int i = 0; i < world->count && fetch->batch.count < fetch->max_messages; i++) {
        struct item *item = &world->items[i];
        if (item->deleted || holding_of(process, item)->held || !is_read_by(process, item) ||
            process->key_hidden_until[item->key] > world->now) {
            continue;
        }
        holding_of(process, item)->held = true;
        item->may_repeat = item->may_repeat || item->number > 0; /* the store has had it too */
        weir_message *message = wrap(&fetch->batch, item);
        message->position = (struct position){0};
        message->segment_hash = (uint32_t)hash_of(item);
        item->receives++;
    }
    fetch_ended(process, fetch, OUTCOME_DONE);
}

static void fetch_messages(struct source *source, struct fetch *fetch)
{
    fetch_began(CONTAINER_OF(source, struct process, source), fetch, fetch_arrives);
}

static void settlement_arrives(struct process *process, void *job)
{
    struct world *world = process->world;
    struct settlement *settlement = job;
    bool acks = settlement->kind == SETTLE_ACK;
    error_format(&settlement->job.error, WEIR_IO, "the row is locked");
    for (size_t i = 0; i < settlement->count; i++) {
        struct settlement_entry *entry = &settlement->entries[i];
        struct item *item = item_of(world, entry->message);
        check(world, holding_of(process, item)->held && (!acks || is_safe(process, item)));
        check(world, !entry->waits || (acks && item->number > 0));
        world->acked_waiting += entry->waits ? 1 : 0;
        if (acks && faults(world)) {
            continue;
        }
        if (entry->holds_key) {
            weir_time *until = &process->key_hidden_until[item->key];
            *until = MAX(*until, world->now + entry->duration);
        }
        holding_of(process, item)->held = false;
        item->deleted = item->deleted || acks;
        entry->outcome = OUTCOME_DONE;
    }
    answer(process, &settlement->job, OUTCOME_DONE);
}

static void settle(struct source *source, struct settlement *settlement)
{
    struct process *process = CONTAINER_OF(source, struct process, source);
    check(process->world, settlement->kind != SETTLE_RENEW);
    later(process, latency(process->world), settlement_arrives, settlement);
}

static void set_segments(struct source *source, const struct segment_range *ranges, size_t count)
{
    struct process *process = CONTAINER_OF(source, struct process, source);
    memcpy(process->ranges, ranges, count * sizeof *ranges);
    process->range_count = count;
}

void outbox_attach(struct process *process)
{
    static const struct source_ops ops = {
        .fetch = fetch_messages, .settle = settle, .set_segments = set_segments};
    assert_false(process->world->jitter || process->world->download);
    process->range_count = 0;
    process->source = (struct source){.ops = &ops,
                                      .traits = {.shape = SHAPE_QUEUE,
                                                 .fetch_size = 10,
                                                 .fetches = 4,
                                                 .ordered = true,
                                                 .settle_size = 10,
                                                 .first_lease = WEIR_FOREVER,
                                                 .lease = WEIR_FOREVER,
                                                 .max_lease = WEIR_FOREVER,
                                                 .max_delay = WEIR_FOREVER,
                                                 .holds = true,
                                                 .segmented = true}};
}
