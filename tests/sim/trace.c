/* A hash of all that the engines of a world do: each call to a port, each log line, and the
 * statistics after each turn. A change that only moves or renames code leaves it the same.
 *
 * With SIM_HASHES set, each world prints its seed and its hash as it ends. With SIM_TRACE set,
 * it prints each call. */
#include <stdio.h>
#include <stdlib.h>

#include "world.h"

void trace_bytes(struct process *process, const void *data, size_t size)
{
    struct world *world = process->world;
    if (world->traced) {
        world->trace = bytes_hash((weir_bytes){data, size}, world->trace);
    }
}

void trace_call(struct process *process, const char *call, int64_t first, int64_t second)
{
    const struct world *world = process->world;
    int64_t numbers[] = {world->now, process - world->processes, first, second};
    if (world->verbose && strcmp(call, "turn") != 0) {
        printf("%.6f [%d] %s %lld %lld\n", to_seconds(world->now - EPOCH), (int)numbers[1], call,
               (long long)first, (long long)second);
    }
    trace_bytes(process, call, strlen(call));
    trace_bytes(process, numbers, sizeof numbers);
}

void trace_message(struct process *process, const weir_message *message, int64_t detail)
{
    trace_call(process, message->id.data, message->attempt, detail);
}

void trace_begin(struct world *world)
{
    world->traced = getenv("SIM_HASHES") != NULL;
    world->verbose = getenv("SIM_TRACE") != NULL;
}

void trace_end(const struct world *world)
{
    if (world->traced) {
        printf("seed %llu hash %016llx\n", (unsigned long long)world->seed,
               (unsigned long long)world->trace);
    }
}
