/* Where results are saved: the store, which takes exactly one for each item, or a plain output. */
#include <stdlib.h>

#include "world.h"

/* The id, and as many NULs as the world's results need. */
void saved_give_result(const struct world *world, weir_message *message)
{
    if (world->results == SAVE_NOTHING) {
        return;
    }
    size_t size = message->id.size + world->result_size;
    char *result = calloc(1, size);
    assert_non_null(result);
    memcpy(result, message->id.data, message->id.size);
    weir_message_set_result(message, result, size);
    free(result);
    message_check_result(message);
}

static void keep(struct world *world, const weir_message *message)
{
    struct item *item = item_of(world, message);
    check(world, item->successes > 0 && bytes_is(message->id, message->result.data));
    item->results++;
}

bool saved_fit(struct process *process, struct store_write *write)
{
    struct world *world = process->world;
    struct result_batch *batch = &write->results;
    for (size_t i = 0; world->bad_results > 0 && i < batch->count && !batch->refused; i++) {
        if (item_of(world, batch->messages[i])->index % world->bad_results == 0) {
            batch->refused = batch->messages[i];
        }
    }
    return !batch->refused;
}

void saved_write(struct process *process, struct store_write *write)
{
    struct world *world = process->world;
    const struct result_batch *batch = &write->results;
    for (size_t i = 0; i < batch->count; i++) {
        weir_message *message = batch->messages[i];
        struct item *item = item_of(world, message);
        bool is_gone = batch->were_waiting && !item->waiting;
        message->repeat = is_gone || item->seen;
        if (batch->were_waiting) {
            stored_set_waiting(world, item, false);
        }
        if (!message->repeat) {
            check(world, item->results == 0);
            keep(world, message);
            item->seen = write->seen;
        }
    }
}

static void output_arrives(struct process *process, void *job)
{
    struct store_write *write = job;
    for (size_t i = 0; i < write->results.count; i++) {
        keep(process->world, write->results.messages[i]);
    }
    answer(process, &write->job, OUTCOME_DONE);
}

static void send_to_output(struct result_output *output, struct store_write *write)
{
    struct process *process = CONTAINER_OF(output, struct process, result_output);
    trace_call(process, "output", (int64_t)write->results.count, 0);
    later(process, latency(process->world), output_arrives, write);
}

void saved_attach(struct process *process)
{
    process->store.saves_results = process->world->results == SAVE_IN_STORE;
    process->result_output.write = send_to_output;
}
