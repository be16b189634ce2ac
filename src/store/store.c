/* The store's life, and its jobs' way to its threads and back. */
#include "store/store.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"
#include "client/postgres.h"
#include "client/sqlite.h"
#include "store/parts.h"

#define PATIENCE WEIR_SECONDS(5)
#define LONGEST_IDLE WEIR_SECONDS(5)
#define LONGEST_QUIET WEIR_SECONDS(30)

weir_status store_check(const struct settings *settings, weir_error *error)
{
    const char *path = sqlite_path(settings->store);
    struct postgres_name name;
    if (!path && !postgres_matches(settings->store)) {
        return error_set(error, WEIR_INVALID, "store: write sqlite:PATH, postgres://... or none");
    }
    if (path && (!*path || strcmp(path, ":memory:") == 0)) {
        return error_set(error, WEIR_INVALID, "store: sqlite: needs a file, as in sqlite:weir.db");
    }
    weir_error cause;
    if (!path && postgres_describe(settings->store, &name, &cause) != WEIR_OK) {
        return error_set(error, cause.status, "store: %s", cause.message);
    }
    struct arena arena = {0};
    struct sql_script script;
    weir_status status = sql_script_parse(&script, &arena, settings->setup ? settings->setup : "",
                                          path ? FLAVOUR_SQLITE : FLAVOUR_POSTGRES, false, &cause);
    arena_free(&arena);
    return status == WEIR_OK ? WEIR_OK : error_set(error, status, "setup: %s", cause.message);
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
    struct database *database = &store->clerk.database;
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

typedef enum outcome store_work(struct sql_store *store, struct job *job);

/* A job on its way through a desk. */
struct chore {
    struct task task;
    struct sql_store *store;
    struct job *job;
    store_work *work;
    enum outcome outcome;
};

static void run_chore(struct task *task)
{
    struct chore *chore = CONTAINER_OF(task, struct chore, task);
    chore->outcome = chore->work(chore->store, chore->job);
}

static void finish_chore(struct task *task)
{
    struct chore *chore = CONTAINER_OF(task, struct chore, task);
    if (!atomic_load(&chore->store->closed)) {
        job_finish(chore->job, chore->outcome);
    }
    free(chore);
}

static void submit(struct sql_store *store, struct desk *desk, struct job *job, store_work *work)
{
    struct chore *chore = malloc(sizeof *chore);
    if (!chore) {
        error_no_memory(&job->error);
        job_finish(job, OUTCOME_AGAIN);
        return;
    }
    *chore = (struct chore){{.run = run_chore, .done = finish_chore}, store, job, work, 0};
    workers_submit(desk->workers, &chore->task);
}

static void survey(struct store *base, struct survey *survey)
{
    struct sql_store *store = sql_store_of(base);
    submit(store, &store->keeper, &survey->job, claims_survey);
}

static void claim(struct store *base, struct claim *claim)
{
    struct sql_store *store = sql_store_of(base);
    submit(store, &store->keeper, &claim->job, claims_take);
}

static void record(struct store *base, struct record *record)
{
    struct sql_store *store = sql_store_of(base);
    submit(store, &store->clerk, &record->job, letters_record);
}

static void screen(struct store *base, struct screening *screening)
{
    struct sql_store *store = sql_store_of(base);
    submit(store, &store->clerk, &screening->job, letters_find_ahead);
}

void store_free(struct sql_store *store)
{
    atomic_store(&store->closed, true);
    workers_free(store->keeper.workers);
    workers_free(store->clerk.workers);
    if (store->keeper.database.connection) {
        store->keeper.database.cancelled = NULL;
        store->keeper.database.longest_quiet = WEIR_SECONDS(1);
        claims_release_all(store, &store->keeper.database);
    }
    database_close(&store->keeper.database);
    database_close(&store->clerk.database);
    if (store->lock_file >= 0) {
        close(store->lock_file);
    }
    arena_free(&store->arena);
    free(store);
}

static void close_store(struct store *store)
{
    store_free(sql_store_of(store));
}

static const struct store_ops ops = {.survey = survey,
                                     .claim = claim,
                                     .record = record,
                                     .screen = screen,
                                     .open_sink = deliveries_open,
                                     .close = close_store};

struct database store_database(const struct sql_store *store)
{
    return (struct database){.dialect = store->dialect,
                             .address = store->host.settings->store,
                             .reach = store->reach,
                             .patience = PATIENCE,
                             .longest_idle = LONGEST_IDLE,
                             .longest_quiet = LONGEST_QUIET,
                             .cancelled = &store->closed};
}

static weir_status choose_dialect(struct sql_store *store, weir_error *error)
{
    const char *address = store->host.settings->store;
    if (sqlite_path(address)) {
        store->dialect = &sqlite_dialect;
        store->label = address;
        return WEIR_OK;
    }
#if WEIR_WITH_POSTGRES
    store->dialect = &postgres_dialect;
#endif
    struct postgres_name name;
    weir_status status = postgres_describe(address, &name, error);
    if (status == WEIR_OK) {
        store->label = arena_copy(&store->arena, bytes_of(name.text)).data;
        status = store->label ? WEIR_OK : error_no_memory(error);
    }
    return status;
}

/* Containers share process ids and even host names, and a process may have several consumers. */
static weir_status name_owner(struct sql_store *store, weir_error *error)
{
    char host[HOST_NAME_MAX + 1] = "";
    uint32_t token;
    gethostname(host, sizeof host - 1);
    if (getrandom(&token, sizeof token, 0) != sizeof token) {
        return error_system(error, errno, "cannot get random bytes");
    }
    store->owner = arena_format(&store->arena, "%d@%s/%08x", (int)getpid(), host, token).data;
    return store->owner ? WEIR_OK : error_no_memory(error);
}

weir_status store_new(struct sql_store **out, const struct host *host, enum reach reach,
                      weir_error *error)
{
    const struct settings *settings = host->settings;
    struct sql_store *store = malloc(sizeof *store);
    if (!store) {
        return error_no_memory(error);
    }
    *store = (struct sql_store){
        .store = {.ops = &ops},
        .host = *host,
        .consumer = as_integer((int64_t)(bytes_hash(bytes_of(settings->name), 0) >> 1)),
        .reach = reach,
        .recovery_fences = host->source && host->source->traits.shape == SHAPE_HASHED,
        .lock_file = -1,
        .seat = MOST_MEMBERS};
    weir_status status = choose_dialect(store, error);
    if (status == WEIR_OK) {
        status = name_owner(store, error);
    }
    if (status != WEIR_OK) {
        store_free(store);
        return status;
    }
    store->store.claims_expire = store->dialect->shared;
    store->clerk.database = store->keeper.database = store_database(store);
    if (store->dialect->shared) {
        /* A claim that is kept waiting, or a dead connection, must not cost the other claims. */
        store->keeper.database.patience = MIN(settings->claim_timeout / 6, WEIR_SECONDS(1));
        store->keeper.database.longest_quiet = MAX(settings->claim_timeout / 2, WEIR_SECONDS(2));
    }
    *out = store;
    return WEIR_OK;
}
