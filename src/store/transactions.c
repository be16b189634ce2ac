/* The store's connections, and what a failed transaction means to its caller. */
#include "base/error.h"
#include "store/parts.h"

#define LOCK_TIMEOUT WEIR_SECONDS(5)
#define IDLE_TIMEOUT WEIR_SECONDS(5)
#define REPLY_TIMEOUT WEIR_SECONDS(30)

struct database store_database(const struct sql_store *store)
{
    return (struct database){.dialect = store->dialect,
                             .address = store->context.settings->store,
                             .file_mode = store->file_mode,
                             .lock_timeout = LOCK_TIMEOUT,
                             .idle_timeout = IDLE_TIMEOUT,
                             .reply_timeout = REPLY_TIMEOUT,
                             .cancelled = &store->closed};
}

void store_submit(struct sql_store *store, struct database_thread *thread, struct job *job,
                  job_function *run)
{
    if (!workers_run_job(thread->workers, job, run, store)) {
        error_no_memory(&job->error);
        job_finish(job, OUTCOME_AGAIN);
    }
}

weir_status store_error(const struct sql_store *store, const struct database *database,
                        weir_error *error)
{
    const weir_error *cause = &database->error;
    if (database->fault == SQL_REFUSED || strstr(cause->message, store->label)) {
        return error_copy(error, cause);
    }
    return error_set(error, cause->status, "store %s: %s", store->label, cause->message);
}

weir_status store_transact(struct sql_store *store, enum intent intent, transaction_body *body,
                           void *argument, weir_error *error)
{
    struct database *database = &store->writer.database;
    if (database_transact(database, intent, body, argument)) {
        return WEIR_OK;
    }
    weir_status status = store_error(store, database, error);
    if (error && database->uncertain) {
        error_format(error, status, "%s; the change may have taken effect: see `weir status`",
                     error->message);
    }
    return status;
}

enum outcome store_outcome(const struct sql_store *store, const struct database *database,
                           weir_error *error)
{
    if (database->fault == SQL_FINE) {
        return OUTCOME_DONE;
    }
    store_error(store, database, error);
    if (database->uncertain) {
        error_format(error, error->status, "a commit's result is unknown: %s", error->message);
        return OUTCOME_FENCED;
    }
    bool passing = database->fault == SQL_UNAVAILABLE || database->fault == SQL_CONFLICT;
    return passing ? OUTCOME_AGAIN : OUTCOME_FATAL;
}
