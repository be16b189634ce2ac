/* A log: a file, a table, or a topic whose partitions a group deals out. Item i is at i + 1. */
#include "world.h"

bool journal_owns(const struct world *world, struct segment_range range, const struct item *item)
{
    if (world->shape == SHAPE_PARTITIONED) {
        return hash_of(item) % world->row_count == range.id;
    }
    return range.mask == 0 || (hash_of(item) & range.mask) == range.id;
}

static void fetch_arrives(struct process *process, void *job)
{
    struct world *world = process->world;
    struct fetch *fetch = job;
    if (fetch_fails(process, fetch)) {
        return;
    }
    uint32_t bit = 1U << fetch->segment % MAX_ROWS;
    if (world->shape == SHAPE_PARTITIONED && !world->stream && !(process->fetched & bit)) {
        /* A client that reads ahead has nothing yet when it is first asked. */
        process->fetched |= bit;
        process->news |= bit;
        process->source.readable = fetch->lagging = true;
        fetch_ended(process, fetch, OUTCOME_DONE);
        return;
    }
    process->news &= ~bit;
    int at = (int)fetch->after.at;
    for (; at < world->count && fetch->batch.count < fetch->max_messages; at++) {
        const struct item *item = &world->items[at];
        if (world->shape != SHAPE_PARTITIONED ||
            journal_owns(world, (struct segment_range){fetch->segment, 0}, item)) {
            wrap(&fetch->batch, item);
        }
    }
    fetch->reach.at = at;
    fetch->ended = world->ends && at == world->count;
    fetch->blocker = world->blocker;
    fetch_ended(process, fetch, OUTCOME_DONE);
}

static void fetch_items(struct source *source, struct fetch *fetch)
{
    struct process *process = CONTAINER_OF(source, struct process, source);
    check(process->world, process->world->shape == SHAPE_PARTITIONED || process->open_fetches == 0);
    fetch_began(process, fetch, fetch_arrives);
}

void journal_notify(struct process *process, const struct item *item)
{
    process->news |= 1U << hash_of(item) % process->world->row_count;
    process->source.readable = true;
    poke(process);
}

static bool is_readable(struct source *source, uint32_t segment)
{
    const struct process *process = CONTAINER_OF(source, struct process, source);
    return process->world->shape != SHAPE_PARTITIONED || process->news & 1U << segment;
}

static void publish_assignment(struct process *process, size_t count)
{
    struct assignment *assignment = &process->source.assignment;
    process->fetched = 0;
    assignment->generation++;
    assignment->count = count;
    assignment->settling = process->world->rebalancing;
    poke(process);
}

static void deal_if_all_have_let_go(struct world *world)
{
    struct process *members[MAX_PROCESSES];
    size_t count = 0;
    for (struct process *each = world->processes; each < world->processes + MAX_PROCESSES; each++) {
        if (each->engine && each->carried_out != each->source.assignment.generation) {
            return;
        }
        if (each->engine) {
            members[count++] = each;
        }
    }
    world->rebalancing = false;
    for (size_t i = 0; i < count; i++) {
        size_t dealt = 0;
        for (size_t id = i; id < world->row_count; id += count) {
            int64_t committed = world->has_store ? 0 : world->rows[id].position;
            weir_bytes marks =
                arena_copy(&members[i]->assigned_marks, buffer_bytes(&world->rows[id].marks));
            members[i]->assigned[dealt++] =
                (struct assigned){.segment = (uint32_t)id, .start.at = committed, .marks = marks};
        }
        publish_assignment(members[i], dealt);
    }
}

void journal_rebalance(struct world *world)
{
    world->rebalancing = world->shape == SHAPE_PARTITIONED;
    for (size_t i = 0; world->rebalancing && i < MAX_PROCESSES; i++) {
        if (world->processes[i].engine) {
            publish_assignment(&world->processes[i], 0);
        }
    }
}

static void assigned(struct source *source, uint64_t generation)
{
    struct process *process = CONTAINER_OF(source, struct process, source);
    trace_call(process, "assigned", (int64_t)generation, 0);
    process->carried_out = generation;
    if (process->world->rebalancing) {
        deal_if_all_have_let_go(process->world);
    }
}

static void offset_commit_arrives(struct process *process, void *job)
{
    struct world *world = process->world;
    struct offset_commit *commit = job;
    struct row *row = database_row(world, commit->segment);
    if (fails(process, &commit->job)) {
        return;
    }
    database_check_prefix(process, row, commit->position.at);
    row->mirrored = commit->position.at;
    if (!world->has_store) {
        row->position = commit->position.at;
        database_keep_marks(process, row, commit->marks);
    }
    answer(process, &commit->job, OUTCOME_DONE);
}

static void commit_offset(struct source *source, struct offset_commit *commit)
{
    struct process *process = CONTAINER_OF(source, struct process, source);
    trace_call(process, "commit", commit->segment, commit->position.at);
    later(process, latency(process->world), offset_commit_arrives, commit);
}

void journal_attach(struct process *process)
{
    static const struct source_ops ops = {.fetch = fetch_items,
                                          .is_readable = is_readable,
                                          .assigned = assigned,
                                          .commit_offset = commit_offset};
    const struct world *world = process->world;
    process->source =
        (struct source){.ops = &ops,
                        .traits = {.shape = world->shape,
                                   .fetch_size = 1000,
                                   .fetches = 1,
                                   .ends = world->ends,
                                   .max_marks_size = world->shape == SHAPE_PARTITIONED ? 3000 : 0},
                        .assignment.segments = process->assigned};
}
