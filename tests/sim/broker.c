/* A queue with leases, after SQS: long polls, a receipt for each delivery, and FIFO groups. */
#include <stdlib.h>

#include "base/error.h"
#include "world.h"

#define MAX_LEASE WEIR_SECONDS(12 * 3600)
#define SWEEP WEIR_MILLIS(250) /* how often a waiting poll looks for lapsed leases */

static void hand_out(struct world *world, struct fetch *fetch)
{
    bool blocked[MAX_KEYS] = {0};
    while (world->first_live < world->count && world->items[world->first_live].deleted) {
        world->first_live++;
    }
    for (int i = world->first_live; i < world->count && fetch->batch.count < fetch->max_messages;
         i++) {
        struct item *item = &world->items[i];
        bool grouped = world->fifo && item->key != NO_KEY;
        if (item->deleted || (grouped && blocked[item->key])) {
            continue;
        }
        if (item->hidden_until > world->now) {
            if (grouped) {
                blocked[item->key] = true;
            }
            continue;
        }
        if (world->max_receives > 0 && item->receives == world->max_receives) {
            item->deleted = item->redriven = true;
            continue;
        }
        item->may_repeat = item->may_repeat || item->number > 0; /* the store has had it too */
        item->received = world->now;
        item->hidden_until = world->holds ? NEVER : world->now + world->visibility;
        item->nacked = false;
        weir_message *message = wrap(&fetch->batch, item);
        message->position = (struct position){0};
        message->receive_count = ++item->receives;
        message->receipt = arena_format(&fetch->batch.arena, "%u", item->receives);
    }
}

static void end_poll(struct process *process, struct fetch *fetch, enum outcome outcome)
{
    list_remove(&fetch->job.link);
    fetch_ended(process, fetch, outcome);
}

static void serve(struct process *process, void *unused)
{
    struct world *world = process->world;
    (void)unused;
    LIST_EACH (job, &process->polls, struct job, link) {
        struct fetch *fetch = CONTAINER_OF(job, struct fetch, job);
        hand_out(world, fetch);
        fetch->generation = process->source.generation;
        if (fetch->batch.count > 0 && faults(world)) { /* the reply is lost */
            error_format(&job->error, WEIR_IO, "a simulated fault");
            end_poll(process, fetch, OUTCOME_AGAIN);
        } else if (fetch->batch.count > 0 || *(weir_time *)job->state <= world->now) {
            end_poll(process, fetch, OUTCOME_DONE);
        }
    }
}

void broker_serve(struct world *world)
{
    for (size_t i = 0; i < MAX_PROCESSES; i++) {
        if (world->processes[i].polls.first) {
            serve(&world->processes[i], NULL);
        }
    }
}

void broker_disconnect(struct process *process)
{
    struct world *world = process->world;
    for (int i = world->first_live; i < world->count; i++) {
        world->items[i].hidden_until = world->now;
        world->items[i].may_repeat = true;
    }
    process->source.generation++;
    poke(process);
}

static void sweep(struct process *process, void *unused)
{
    serve(process, unused);
    process->sweeping = process->polls.first != NULL;
    if (process->sweeping) {
        later(process, SWEEP, sweep, NULL);
    }
}

static void poll_arrives(struct process *process, void *job)
{
    struct fetch *fetch = job;
    if (fetch_fails(process, fetch)) {
        return;
    }
    weir_time *deadline = arena_take(&fetch->batch.arena, sizeof *deadline);
    assert_non_null(deadline);
    *deadline = process->world->now + fetch->wait;
    fetch->job.state = deadline;
    list_append(&process->polls, &fetch->job.link);
    (process->sweeping ? serve : sweep)(process, NULL);
}

static void fetch_messages(struct source *source, struct fetch *fetch)
{
    fetch_began(CONTAINER_OF(source, struct process, source), fetch, poll_arrives);
}

static void cancel(struct source *source, struct fetch *fetch)
{
    struct process *process = CONTAINER_OF(source, struct process, source);
    trace_call(process, "cancel", fetch->max_messages, 0);
    if (fetch->job.link.list == &process->polls) {
        error_format(&fetch->job.error, WEIR_CLOSED, "cancelled");
        end_poll(process, fetch, OUTCOME_AGAIN);
    }
}

static enum outcome settle_one(struct process *process, enum settlement_kind kind,
                               const struct settlement_entry *settled)
{
    struct world *world = process->world;
    struct item *item = item_of(world, settled->message);
    enum outcome meddled = world->meddle ? world->meddle(world, kind, item) : OUTCOME_DONE;
    if (meddled != OUTCOME_DONE || faults(world)) {
        return meddled == OUTCOME_DONE ? OUTCOME_AGAIN : meddled;
    }
    if (kind == SETTLE_ACK) {
        check(world, is_safe(process, item));
    }
    bool current = strtoul(settled->message->receipt.data, NULL, 10) == item->receives;
    if (!current || item->deleted || item->hidden_until <= world->now) {
        return OUTCOME_FENCED;
    }
    weir_time until = world->now + settled->duration;
    check(world, settled->duration % WEIR_SECONDS(1) == 0);
    check(world, until <= item->received + MAX_LEASE);
    if (kind == SETTLE_RENEW) {
        check(world, !item->nacked && until >= item->hidden_until);
    }
    if (item->reported == NEVER && weir_message_cancelled(settled->message)) {
        item->may_repeat = true; /* it had its effect, in a batch that a stop has cut short */
    }
    item->nacked = kind == SETTLE_NACK;
    item->redriven = settled->rejected;
    item->deleted = kind == SETTLE_ACK || settled->rejected;
    item->hidden_until = until;
    return OUTCOME_DONE;
}

static void settlement_arrives(struct process *process, void *job)
{
    struct settlement *settlement = job;
    for (size_t i = 0; i < settlement->count; i++) {
        settlement->entries[i].outcome =
            settle_one(process, settlement->kind, &settlement->entries[i]);
    }
    error_format(&settlement->job.error, WEIR_IO, "the broker refused");
    answer(process, &settlement->job, OUTCOME_DONE);
    broker_serve(process->world);
}

static void settle(struct source *source, struct settlement *settlement)
{
    struct process *process = CONTAINER_OF(source, struct process, source);
    check(process->world, settlement->count >= 1 && settlement->count <= 10);
    trace_call(process, "settle", settlement->kind, 0);
    for (size_t i = 0; i < settlement->count; i++) {
        trace_message(process, settlement->entries[i].message, settlement->entries[i].duration);
    }
    process->world->settlements++;
    later(process, latency(process->world), settlement_arrives, settlement);
}

static void set_window(struct source *source, uint32_t window)
{
    CONTAINER_OF(source, struct process, source)->window = window;
}

void broker_attach(struct process *process)
{
    static const struct source_ops ops = {
        .fetch = fetch_messages, .cancel = cancel, .settle = settle, .set_window = set_window};
    const struct world *world = process->world;
    process->source =
        (struct source){.ops = &ops,
                        .traits = {.shape = SHAPE_QUEUE,
                                   .fetch_size = 10,
                                   .fetches = 32,
                                   .ordered = world->fifo,
                                   .settle_size = 10,
                                   .first_lease = world->visibility,
                                   .lease = world->visibility,
                                   .max_lease = world->holds ? world->visibility : MAX_LEASE,
                                   .max_delay = MAX_LEASE,
                                   .redrives = world->max_receives > 0,
                                   .confirm_lease = world->confirm_lease,
                                   .quick_acks = world->holds,
                                   .holds = world->holds,
                                   .rejects = world->rejects}};
}
