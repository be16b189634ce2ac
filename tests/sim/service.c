/* The receiver behind the sink. It answers as the test says, and checks order, concurrency and
 * that an effect in a transaction happens once. Like a C handler, it cannot be interrupted. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "world.h"

#define LAPSE_TIME WEIR_SECONDS(2)

/* Where a stop repeats only what it cut short, and a kill only the last second. */
static bool remembers_finished_work(const struct process *process)
{
    const struct world *world = process->world;
    if (world->shape == SHAPE_QUEUE) {
        return !world->meddle;
    }
    bool has_marks = world->has_store ? !world->old_store : world->shape == SHAPE_PARTITIONED;
    return has_marks && process->settings.progress == PROGRESS_BATCH;
}

static struct reply begin(struct process *process, const weir_message *message)
{
    struct world *world = process->world;
    struct item *item = item_of(world, message);
    if ((world->start_count & (world->start_count - 1)) == 0) {
        world->starts =
            realloc(world->starts, (2 * world->start_count + 1) * sizeof *world->starts);
        assert_non_null(world->starts);
    }
    world->starts[world->start_count++] = (struct beginning){world->now, item->index};
    item->first_start = item->starts++ == 0 ? world->now : item->first_start;
    item->replayed = message->replay;
    item->last_start = world->now;
    item->attempt = message->attempt;
    /* A handler may go on with a batch that has been cancelled, and given to another. */
    item->may_repeat = item->may_repeat || weir_message_cancelled(message);
    if (item->successes > 0 && !item->may_repeat && remembers_finished_work(process)) {
        buffer_format(&world->log, "item %d finished %.3f s ago\n", item->index,
                      to_seconds(world->now - item->finished));
        world_fail(world, "what has finished does not run again", __FILE__, __LINE__);
    }
    check(world, !item->defect);
    return world->receive ? world->receive(world, item) : (struct reply){.verdict = WEIR_ACK};
}

static void check_order(const struct process *process, const struct item *item)
{
    const struct world *world = process->world;
    bool kept =
        process->settings.order != ORDER_NONE && (world->shape != SHAPE_QUEUE || world->fifo);
    if (kept && item->previous >= 0 && item->successes == 0) {
        const struct item *previous = &world->items[item->previous];
        check(world,
              previous->successes > 0 || (!previous->dead && is_finished(process, previous)));
    }
}

static void take_effect(struct process *process, const weir_message *message)
{
    struct item *item = item_of(process->world, message);
    check_order(process, item);
    item->successes++;
    item->finished = process->world->now;
    item->reported = process->sink.traits.grouping == GROUP_BATCH ? NEVER : item->finished;
    /* A claim or a lease may be lost some time after the calls that should have kept it. */
    if (process->world->disturbed_at > item->batch_start - LAPSE_TIME ||
        weir_message_cancelled(message)) {
        item->may_repeat = true;
    }
}

static void give_verdict(weir_message *message, struct reply reply)
{
    message->verdict = reply.verdict;
    message->down = reply.down;
    message->denied = reply.denied;
    message->disconnected = reply.disconnected;
    message->stale = reply.stale;
    if (reply.cost > 0) {
        char result[40];
        int size = snprintf(result, sizeof result, "{\"cost\": %u}", reply.cost);
        weir_message_set_result(message, result, (size_t)size);
    }
    message->delay = reply.delay ? reply.delay : -1;
    if (reply.verdict != WEIR_ACK) {
        weir_message_set_reason(message, "the receiver said no");
    }
}

static void end(struct process *process, struct delivery *delivery, enum outcome outcome)
{
    for (uint32_t i = 0; i < delivery->count; i++) {
        struct item *item = item_of(process->world, delivery->messages[i]);
        if (item->reported == NEVER) {
            item->reported = process->world->now;
            item->may_repeat = item->may_repeat || weir_message_cancelled(delivery->messages[i]);
        }
    }
    process->running--;
    job_finish(&delivery->job, outcome);
}

/* A frozen process does nothing until it thaws. */
static bool waits_for_thaw(struct process *process, step *again, void *job)
{
    weir_duration left = process->frozen_until - process->world->now;
    if (left > 0) {
        later(process, left, again, job);
    }
    return left > 0;
}

/* One message after another: a single one, a run, or a batch with a verdict for each. */
static void take_next(struct process *process, void *job)
{
    struct delivery *delivery = job;
    weir_message *last = delivery->job.state;
    if (waits_for_thaw(process, take_next, job)) {
        return;
    }
    if (last && last->verdict == WEIR_ACK) {
        take_effect(process, last);
    }
    bool goes_on = !last || (last->verdict == WEIR_ACK && delivery->took <= MAX_CHUNK_TIME);
    weir_message *message = goes_on ? delivery_take(delivery) : NULL;
    if (!message) {
        end(process, delivery, OUTCOME_DONE);
        return;
    }
    check_order(process, item_of(process->world, message));
    struct reply reply = begin(process, message);
    give_verdict(message, reply);
    saved_give_result(process->world, message);
    if (reply.announcement) {
        delivery->announcement = *reply.announcement;
    }
    delivery->job.state = message;
    delivery->took += process->sink.traits.grouping == GROUP_CHUNK ? reply.takes : 0;
    later(process, reply.takes, take_next, delivery);
}

static void apply(struct process *process, void *job)
{
    const struct delivery *delivery = job;
    struct world *world = process->world;
    for (uint32_t i = 0; i < delivery->count; i++) {
        weir_message *message = delivery->messages[i];
        struct item *item = item_of(world, message);
        message->repeat = item->seen;
        if (!item->seen) {
            bool once = world->has_store && process->settings.progress == PROGRESS_BATCH;
            check(world, !once || (item->successes == 0 && !item->dead));
            take_effect(process, message);
            item->seen = world->shape == SHAPE_QUEUE;
        }
    }
}

static void commit(struct process *process, void *job)
{
    struct delivery *delivery = job;
    struct world *world = process->world;
    if (waits_for_thaw(process, commit, job)) {
        return;
    }
    bool known = true;
    if (world->one_verdict) {
        for (uint32_t i = 0; delivery->messages[0]->verdict == WEIR_ACK && i < delivery->count;
             i++) {
            take_effect(process, delivery->messages[i]);
        }
    } else if (world->store_down) {
        delivery_judge(delivery, WEIR_BUSY, "the store is down");
    } else if (delivery->messages[0]->verdict == WEIR_ACK && !delivery->trial) {
        bool lost_before = faults(world);
        known = !lost_before && database_commit(process, &delivery->progress, apply, delivery) &&
                !faults(world);
    }
    error_format(&delivery->job.error, WEIR_IO, "fenced, or the commit's result is unknown");
    end(process, delivery, known ? OUTCOME_DONE : OUTCOME_FENCED);
}

static void transact(struct process *process, struct delivery *delivery)
{
    struct world *world = process->world;
    struct reply whole = {.verdict = WEIR_ACK};
    weir_duration takes = latency(world);
    world->checkpoint = delivery->checkpoint;
    for (uint32_t i = 0; i < delivery->count && whole.verdict == WEIR_ACK; i++) {
        if (!item_of(world, delivery->messages[i])->seen) {
            whole = begin(process, delivery->messages[i]);
            takes += whole.takes;
        }
        if (whole.verdict != WEIR_ACK && world->names_failed_message) {
            delivery->failed_message = delivery->messages[i];
        }
    }
    delivery_judge(delivery, whole.verdict, NULL);
    for (uint32_t i = 0; i < delivery->count; i++) {
        give_verdict(delivery->messages[i], whole);
    }
    later(process, takes, commit, delivery);
}

static void send_late(struct process *process, void *job)
{
    struct delivery *delivery = job;
    delivery->sent_at = process->world->now;
    take_next(process, delivery);
}

static void deliver(struct sink *sink, struct delivery *delivery)
{
    struct process *process = CONTAINER_OF(sink, struct process, sink);
    struct world *world = process->world;
    trace_call(process, "deliver", delivery->progress.present ? delivery->progress.to.at : -1,
               delivery->trial);
    for (uint32_t i = 0; i < delivery->count; i++) {
        item_of(process->world, delivery->messages[i])->batch_start = process->world->now;
        trace_message(process, delivery->messages[i], delivery->messages[i]->replay);
    }
    world->deliveries++;
    process->running++;
    process->max_running = MAX(process->max_running, process->running);
    check(world, world->stream || process->settings.concurrency == AUTOMATIC ||
                     process->running <= process->settings.concurrency);
    if (sink->traits.transactional || world->one_verdict) {
        transact(process, delivery);
    } else if (world->cold > 0) {
        world->cold--;
        delivery->sent_at = NEVER;
        later(process, world->connects, send_late, delivery);
    } else {
        uint64_t transit = random_below(&world->random, (uint64_t)world->transit);
        later(process, (weir_duration)transit, take_next, delivery);
    }
}

static weir_bytes host_of(struct sink *sink, const weir_message *message)
{
    return bytes_of(item_of(CONTAINER_OF(sink, struct process, sink)->world, message)->host);
}

void service_attach(struct process *process)
{
    static const struct sink_ops ops = {.deliver = deliver, .host = host_of};
    process->sink = (struct sink){&ops, process->world->sink};
}
