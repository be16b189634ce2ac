/* A store_write: one transaction for a position, the messages that become dead letters or wait, and
 * the results of those that were delivered. */
#include "io/clock.h"
#include "store/waiting/waiting.h"

/* A full store spends about one part in so many of its time on counting what has been freed. */
#define RECOUNT_SHARE 20

struct writing {
    struct sql_store *store;
    struct store_write *write;
    bool fenced;
};

static bool changes_anything(const struct store_write *write)
{
    return write->count > 0 || write->results.count > 0 || progress_changes(&write->progress);
}

static bool apply_write(struct database *database, void *argument)
{
    struct writing *self = argument;
    const struct progress *progress = &self->write->progress;
    self->fenced = false;
    if (progress->present) {
        bool stands = changes_anything(self->write)
                          ? segments_advance(self->store, database, progress)
                          : segments_check(self->store, database, progress, false);
        self->fenced = !stands;
    }
    if (self->fenced) {
        return false;
    }
    if (self->write->results.count > 0) {
        results_save(self->store, database, &self->write->results);
    }
    return self->write->count == 0 || placement_store(self->store, database, self->write);
}

static bool lacks_room(const struct store_write *write)
{
    for (size_t i = 0; i < write->count; i++) {
        if (write->messages[i].result == RESULT_FULL) {
            return true;
        }
    }
    return false;
}

/* Parked letters are retried and dropped without the totals' knowledge. True if it has looked. */
static bool look_for_room(struct sql_store *store, struct database *database)
{
    weir_time start = clock_now();
    if (!store->store.keeps_waits || start < store->recount_at) {
        return false;
    }
    if (repair_recount(store, database)) {
        repair_check(store, database);
    }
    store->recount_at = start + RECOUNT_SHARE * (clock_now() - start);
    return true;
}

/* False if the write has only what must be stored for the run to go on. */
static bool report_full_disk(struct store_write *write)
{
    bool reported = false;
    for (size_t i = 0; i < write->count; i++) {
        struct stored_message *stored = &write->messages[i];
        if (placement_may_wait(stored->as)) {
            stored->result = RESULT_FULL;
            reported = true;
        } else {
            stored->result = stored->as == STORED_DEAD ? RESULT_DEAD : RESULT_WAITING;
        }
    }
    return reported;
}

enum outcome writes_run(void *owner, struct job *job)
{
    struct sql_store *store = owner;
    struct database *database = &store->writer.database;
    struct store_write *write = CONTAINER_OF(job, struct store_write, job);
    struct writing self = {.store = store, .write = write};
    enum intent intent = changes_anything(write) ? INTENT_WRITE : INTENT_READ;
    if (store->results) {
        results_before_write(store);
    }
    if (database_transact(database, intent, apply_write, &self) && !self.fenced &&
        lacks_room(write) && look_for_room(store, database)) {
        database_transact(database, intent, apply_write, &self);
    }
    enum outcome outcome = store_outcome(store, database, &job->error);
    if (outcome == OUTCOME_FATAL && database->full && report_full_disk(write)) {
        outcome = OUTCOME_DONE;
        self.fenced = false; /* a failed statement is no fence */
    }
    if (outcome == OUTCOME_DONE && self.fenced) {
        outcome = segments_fenced(&job->error);
    }
    if (write->results.count > 0) {
        outcome = results_after_write(store, write, outcome);
    }
    if (write->release) {
        claims_release(store, database, write->progress.segment);
    }
    return outcome;
}
