/* How many dead letters and waiting messages a running consumer has. */
#include "io/clock.h"
#include "store/parts.h"

struct counting {
    struct sql_store *store;
    struct reply dead, waiting;
};

static bool count(struct database *database, void *argument)
{
    struct counting *counting = argument;
    const struct sql_store *store = counting->store;
    database_send(
        database,
        SQL("SELECT count(*) FROM weir_letters WHERE consumer = ?1 AND state <> 'waiting'",
            store->consumer),
        &counting->dead);
    if (store->store.keeps_waits) {
        database_send(
            database,
            SQL("SELECT waiting FROM weir_wait_totals WHERE consumer = ?1", store->consumer),
            &counting->waiting);
    }
    database_wait(database);
    return false;
}

enum outcome counts_run(void *owner, struct job *job)
{
    struct counting counting = {.store = owner};
    struct stored_count *result = CONTAINER_OF(job, struct stored_count, job);
    struct database *database = &counting.store->writer.database;
    weir_time began = clock_now();
    if (database_transact(database, INTENT_READ, count, &counting)) {
        result->dead = (uint64_t)reply_integer(&counting.dead);
        result->waiting = (uint64_t)MAX(reply_integer(&counting.waiting), 0);
    }
    result->took = clock_now() - began;
    return store_outcome(counting.store, database, &job->error);
}
