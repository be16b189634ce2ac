/* What the broker and the journal share: the books of open fetches, and their failures. */
#include "base/error.h"
#include "world.h"

void fetch_began(struct process *process, struct fetch *fetch, step *arrives)
{
    struct world *world = process->world;
    check(world,
          fetch->max_messages >= 1 && fetch->max_messages <= process->source.traits.fetch_size);
    if (world->fetches < COUNT_OF(world->asked)) {
        world->asked[world->fetches] = fetch->max_messages;
    }
    trace_call(process, "fetch", fetch->max_messages, (int64_t)fetch->max_bytes);
    trace_call(process, "from", fetch->segment, fetch->after.at + fetch->wait);
    world->fetches++;
    process->asking += fetch->max_messages;
    process->open_fetches++;
    process->max_open_fetches = MAX(process->max_open_fetches, process->open_fetches);
    later(process, latency(world), arrives, fetch);
}

static void reply_arrives(struct process *process, void *job)
{
    struct fetch *fetch = job;
    process->asking -= fetch->max_messages;
    process->open_fetches--;
    job_finish(&fetch->job, fetch->job.outcome);
}

void fetch_ended(struct process *process, struct fetch *fetch, enum outcome outcome)
{
    fetch->job.outcome = outcome;
    later(process, latency(process->world) + process->world->download, reply_arrives, fetch);
}

bool fetch_fails(struct process *process, struct fetch *fetch)
{
    struct world *world = process->world;
    weir_status status = chance(world, world->faults) ? WEIR_IO : world->fetch_failure;
    if (status != WEIR_OK) {
        error_format(&fetch->job.error, status, "the fetch failed");
        fetch_ended(process, fetch, status == WEIR_DENIED ? OUTCOME_FATAL : OUTCOME_AGAIN);
    }
    return status != WEIR_OK;
}
