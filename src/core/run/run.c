#include "core/run/run.h"

#include <assert.h>
#include <stdlib.h>

#include "base/error.h"

void run_init(struct run *run, const struct logger *logger, weir_duration stop_timeout,
              uint64_t seed)
{
    memset(run, 0, sizeof *run);
    run->logger = logger;
    run->stop_timeout = stop_timeout;
    run->random = seed;
    run->idle_since = NEVER;
    run->deadline = NEVER;
    run->stats.size = sizeof run->stats;
    run->stats.rate_limit = -1;
    run->stats.backlog = run->stats.oldest_age = run->stats.dead_letters = -1;
}

void run_free(struct run *run)
{
    LIST_EACH (op, &run->ops, struct op, link) {
        op_free(op);
    }
    key_pauses_free(&run->key_pauses);
}

void run_stop_by(struct run *run, weir_time deadline)
{
    if (run->phase <= PHASE_STOPPING) {
        run->deadline = MIN(run->deadline, MIN(deadline, NEVER - 1));
        run_again(run);
    }
}

void run_stop(struct run *run)
{
    if (!run_stopping(run)) {
        run_stop_by(run, time_after(run->now, run->stop_timeout));
    }
}

void run_fail(struct run *run, const weir_error *error)
{
    if (run->result.status == WEIR_OK) {
        run->result = *error;
        run->result.status = error->status == WEIR_OK ? WEIR_IO : error->status;
    } else if (strcmp(error->message, run->result.message) != 0) {
        log_error(run->logger, "%s", error->message);
    }
    run_stop(run);
}

void run_fail_no_memory(struct run *run)
{
    weir_error error;
    error_no_memory(&error);
    run_fail(run, &error);
}

void *op_new(struct run *run, size_t size, size_t job_offset,
             void (*done)(void *owner, struct op *op), void *owner)
{
    assert(job_offset >= sizeof(struct op) && job_offset + sizeof(struct job) <= size);
    struct op *op = calloc(1, size);
    if (!op) {
        run_fail_no_memory(run);
        return NULL;
    }
    struct job *job = (struct job *)(void *)((char *)op + job_offset);
    job->inbox = &run->inbox;
    job->op = op;
    op->done = done;
    op->owner = owner;
    list_append(&run->ops, &op->link);
    return op;
}

void op_free(struct op *op)
{
    if (op->arena) {
        arena_free(op->arena);
    }
    list_remove(&op->link);
    free(op);
}

void latency_add(weir_latency *latency, weir_duration duration, uint32_t count)
{
    static const int16_t millis[WEIR_LATENCY_BUCKETS - 1] = {
        5, 10, 25, 50, 75, 100, 250, 500, 750, 1000, 2500, 5000, 7500, 10000};
    size_t bucket = 0;
    while (bucket < COUNT_OF(millis) && duration > WEIR_MILLIS(millis[bucket])) {
        bucket++;
    }
    latency->buckets[bucket] += count;
    latency->sum += duration * count;
}
