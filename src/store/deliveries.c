/* A sink whose deliveries are transactions in the store. Each runs on a worker, on one connection:
 *
 *   begin; a log's fence, or a queue's seen ids; the effect; a log's new position; commit */
#include <stdlib.h>

#include "base/error.h"
#include "io/clock.h"
#include "store/parts.h"

#define MAX_CONNECTIONS 64

struct sql_sink {
    struct sink sink;
    struct sql_store *store;
    struct effect effect;
    struct arena arena;
    struct sql_script script;
    struct workers *workers;
    struct list idle, busy; /* of connections */
    weir_time prune_at;
    bool closed;
};

/* A connection, and the delivery that it has. */
struct sink_connection {
    struct link link;
    struct task task;
    struct sql_sink *sink;
    struct database database;
    atomic_bool cancelled;

    struct delivery *delivery;
    bool prunes;
    weir_time prune_at;
    bool fenced;
    weir_verdict verdict;
    enum outcome outcome;
};

static weir_verdict have_effect(const struct sql_sink *sink, struct database *database,
                                weir_batch *batch)
{
    if (!sink->effect.handler) {
        for (size_t i = 0; i < batch->count && !database->fault; i++) {
            statements_send(&sink->script, database, batch->messages[i]);
        }
        return WEIR_ACK;
    }
    batch->connection = batch->count > 0 ? database->dialect->lend(database) : NULL;
    if (!batch->connection) {
        return WEIR_ACK;
    }
    weir_verdict verdict = sink->effect.handler(batch, sink->effect.user);
    database->dialect->take_back(database, verdict == WEIR_ACK);
    return verdict;
}

/* The store of a retry has no source. */
static bool deletes_from_source(const struct sql_store *store)
{
    return store->context.source && store->context.source->ops->ack_in_transaction;
}

static bool deliver_batch(struct database *database, void *argument)
{
    struct sink_connection *connection = argument;
    struct sql_store *store = connection->sink->store;
    struct delivery *delivery = connection->delivery;
    const struct progress *progress = &delivery->progress;
    weir_batch batch = {delivery, delivery->messages, delivery->count, store->dialect->kind, NULL};

    /* Checking first keeps an old owner from taking any lock, and lets a new one find this one. */
    connection->fenced = progress->present && !segments_check(store, database, progress, true);
    if (connection->fenced) {
        return false;
    }
    if (store->retrying || store->marks_seen) {
        seen_drop_repeats(store, database, &batch);
    }
    if (deletes_from_source(store)) {
        struct source *source = store->context.source;
        source->ops->ack_in_transaction(source, database, delivery->messages, delivery->count);
    }
    connection->verdict = have_effect(connection->sink, database, &batch);
    if (connection->verdict != WEIR_ACK) {
        return false;
    }
    if (progress_changes(progress)) {
        connection->fenced = !segments_advance(store, database, progress);
    }
    if (database_wait(database) && database_is_cancelled(database)) {
        database_refuse(database, WEIR_TIMEOUT, "cancelled");
    }
    return !connection->fenced && !delivery->trial;
}

static enum outcome judge(struct sink_connection *connection)
{
    struct delivery *delivery = connection->delivery;
    const struct database *database = &connection->database;
    weir_error *error = &delivery->job.error;
    enum outcome outcome = store_outcome(connection->sink->store, database, error);
    for (uint32_t i = 0; i < delivery->count; i++) {
        if (outcome != OUTCOME_DONE || connection->verdict != WEIR_ACK) {
            delivery->messages[i]->repeat = false;
        } else if (deletes_from_source(connection->sink->store)) {
            delivery->messages[i]->deleted = !delivery->messages[i]->repeat;
        }
        delivery->messages[i]->down = database->lost;
    }
    if (outcome == OUTCOME_DONE && connection->fenced) {
        return segments_fenced(error);
    }
    if (outcome == OUTCOME_DONE) {
        delivery_judge(delivery, connection->verdict, NULL);
    } else if (outcome == OUTCOME_FENCED && delivery->progress.present) {
        return OUTCOME_FENCED;
    } else if (database->fault == SQL_REFUSED ||
               (outcome == OUTCOME_AGAIN && database_is_cancelled(database))) {
        delivery_judge(delivery, WEIR_RETRY, database->error.message);
        delivery->failed_message = database->failed_subject;
    } else if (outcome == OUTCOME_FATAL) {
        return OUTCOME_FATAL;
    } else {
        delivery_judge(delivery, WEIR_BUSY, error->message);
    }
    return OUTCOME_DONE;
}

static void run_delivery(struct task *task)
{
    struct sink_connection *connection = CONTAINER_OF(task, struct sink_connection, task);
    if (connection->prunes) {
        connection->prune_at = seen_prune(connection->sink->store, &connection->database);
    }
    database_transact(&connection->database, INTENT_DELIVER, deliver_batch, connection);
    connection->outcome = judge(connection);
}

static void finish_delivery(struct task *task)
{
    struct sink_connection *connection = CONTAINER_OF(task, struct sink_connection, task);
    struct sql_sink *sink = connection->sink;
    list_remove(&connection->link);
    list_prepend(&sink->idle, &connection->link);
    if (connection->prunes) {
        sink->prune_at = connection->prune_at;
    }
    if (!sink->closed) {
        job_finish(&connection->delivery->job, connection->outcome);
    }
}

static struct sink_connection *add_connection(struct sql_sink *sink)
{
    struct sink_connection *connection = malloc(sizeof *connection);
    if (!connection) {
        return NULL;
    }
    const struct settings *settings = sink->store->context.settings;
    *connection = (struct sink_connection){.task = {.run = run_delivery, .done = finish_delivery},
                                           .sink = sink,
                                           .database = store_database(sink->store)};
    struct database *database = &connection->database;
    database->cancelled = &connection->cancelled;
    /* Being locked out must show as busy, before the time-out makes it a failure. */
    database->lock_timeout = MIN(database->lock_timeout, settings->timeout / 2);
    database->reply_timeout = WEIR_FOREVER;
    database->idle_timeout = MAX(
        database->idle_timeout, sink->effect.handler ? settings->timeout : settings->claim_timeout);
    list_append(&sink->idle, &connection->link);
    return connection;
}

static void deliver(struct sink *base, struct delivery *delivery)
{
    struct sql_sink *sink = CONTAINER_OF(base, struct sql_sink, sink);
    struct sink_connection *connection =
        sink->idle.first ? LIST_FIRST_OF(&sink->idle, struct sink_connection, link)
                         : add_connection(sink);
    if (!connection) {
        delivery_judge(delivery, WEIR_BUSY, "out of memory");
        job_finish(&delivery->job, OUTCOME_DONE);
        return;
    }
    list_move(&sink->busy, &connection->link);
    atomic_store(&connection->cancelled, false);
    connection->delivery = delivery;
    connection->prunes = sink->prune_at != NEVER && clock_now() >= sink->prune_at;
    if (connection->prunes) {
        sink->prune_at = NEVER; /* until this one has said when */
    }
    delivery->job.state = connection;
    workers_submit(sink->workers, &connection->task);
}

static void cancel(struct sink *sink, struct delivery *delivery)
{
    (void)sink;
    struct sink_connection *connection = delivery->job.state;
    if (connection && connection->delivery == delivery) {
        atomic_store(&connection->cancelled, true);
    }
}

static void close_sink(struct sink *base)
{
    struct sql_sink *sink = CONTAINER_OF(base, struct sql_sink, sink);
    sink->closed = true;
    LIST_EACH (connection, &sink->busy, struct sink_connection, link) {
        atomic_store(&connection->cancelled, true);
    }
    workers_free(sink->workers);
    assert(!sink->busy.first);
    LIST_EACH (connection, &sink->idle, struct sink_connection, link) {
        database_close(&connection->database);
        free(connection);
    }
    arena_free(&sink->arena);
    free(sink);
}

static weir_status prepare_script(struct sql_sink *sink, weir_error *error)
{
    struct sink_connection *connection = add_connection(sink);
    if (!connection) {
        return error_no_memory(error);
    }
    weir_error cause;
    if (sql_script_parse(&sink->script, &sink->arena, sink->effect.statements,
                         sink->store->dialect->flavour, SQL_MESSAGE_PARAMETERS,
                         &cause) != WEIR_OK) {
        return error_set(error, cause.status, "sink: %s", cause.message);
    }
    return statements_verify(sink->store, &connection->database, &sink->script, "sink", error);
}

weir_status deliveries_open(struct store *base, const struct effect *effect,
                            const struct sink_traits *traits, struct sink **out, weir_error *error)
{
    static const struct sink_ops ops = {.deliver = deliver, .cancel = cancel, .close = close_sink};
    struct sql_store *store = sql_store_of(base);
    struct sql_sink *sink = malloc(sizeof *sink);
    if (!sink) {
        return error_no_memory(error);
    }
    *sink = (struct sql_sink){
        .sink = {&ops, *traits}, .store = store, .effect = *effect, .prune_at = seen_start(store)};
    sink->sink.traits.max_concurrency = store->dialect->shared ? MAX_CONNECTIONS : 1;
    weir_status status =
        workers_new(&sink->workers, store->context.loop, sink->sink.traits.max_concurrency, error);
    if (status == WEIR_OK && effect->statements) {
        status = prepare_script(sink, error);
    }
    if (status != WEIR_OK) {
        close_sink(&sink->sink);
        return status;
    }
    store->recovery_fences = true;
    *out = &sink->sink;
    return WEIR_OK;
}
