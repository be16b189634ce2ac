/* A sink whose deliveries are transactions in the store. Each runs on a worker, on one connection:
 *
 *   begin; a log's fence, or a queue's seen ids; the effect; a log's new position; commit */
#include <stdlib.h>

#include "base/error.h"
#include "io/clock.h"
#include "store/parts.h"

#define MOST_CONNECTIONS 64

struct sql_sink {
    struct sink sink;
    struct sql_store *store;
    struct effect effect;
    struct arena arena;
    struct sql_script script;
    struct workers *workers;
    struct list idle, busy; /* of sessions */
    weir_time prune_at;
    bool closed;
};

/* A connection, and the delivery that it has. */
struct session {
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

/* Leaves out of the batch the messages that have had their effect. */
static void drop_repeats(struct sql_store *store, struct database *database, weir_batch *batch)
{
    struct reply *replies = database_take(database, batch->count, sizeof *replies);
    weir_message **fresh = database_take(database, batch->count, sizeof(weir_message *));
    for (size_t i = 0; !database->fault && i < batch->count; i++) {
        const weir_message *message = batch->messages[i];
        if (store->retrying) {
            letters_delete(store, database, message->receipt, &replies[i]);
        } else {
            seen_mark(store, database, message->id, &replies[i]);
        }
    }
    size_t count = 0;
    for (size_t i = 0; database_wait(database) && i < batch->count; i++) {
        batch->messages[i]->repeat = replies[i].changed == 0;
        fresh[count] = batch->messages[i];
        count += replies[i].changed > 0;
    }
    batch->messages = fresh;
    batch->count = count;
}

static void send_statements(const struct sql_script *script, struct database *database,
                            weir_message *message)
{
    const weir_bytes null = {0};
    const weir_bytes parts[PARAMETER_COUNT] = {
        [PARAMETER_ID] = weir_message_id(message),
        [PARAMETER_KEY] = weir_message_key(message),
        [PARAMETER_BODY] = weir_message_body(message),
        [PARAMETER_KEY_BYTES] = message->key.size > 0 ? message->key : null,
        [PARAMETER_BODY_BYTES] = message->tombstone ? null : weir_message_body(message),
    };
    for (size_t i = 0; i < script->count; i++) {
        const struct sql_statement *statement = &script->statements[i];
        struct value values[PARAMETER_COUNT];
        for (enum sql_parameter k = 0; k < PARAMETER_COUNT; k++) {
            values[k] = (struct value){.kind = sql_parameter_is_bytes(k) ? VALUE_BYTES : VALUE_TEXT,
                                       .bytes = statement->uses[k] ? parts[k] : null};
        }
        database_send(database,
                      &(struct request){statement->text, values, PARAMETER_COUNT, true, message},
                      NULL);
    }
}

static weir_verdict have_effect(const struct sql_sink *sink, struct database *database,
                                weir_batch *batch)
{
    if (!sink->effect.handler) {
        for (size_t i = 0; i < batch->count && !database->fault; i++) {
            send_statements(&sink->script, database, batch->messages[i]);
        }
        return WEIR_ACK;
    }
    if (batch->count == 0 || !(batch->connection = database->dialect->lend(database))) {
        return WEIR_ACK;
    }
    weir_verdict verdict = sink->effect.handler(batch, sink->effect.user);
    database->dialect->take_back(database, verdict == WEIR_ACK);
    return verdict;
}

static bool deliver_batch(struct database *database, void *argument)
{
    struct session *session = argument;
    struct sql_store *store = session->sink->store;
    struct delivery *delivery = session->delivery;
    const struct progress *progress = &delivery->progress;
    weir_batch batch = {delivery, delivery->messages, delivery->count, store->dialect->kind, NULL};

    /* Checking first keeps an old owner from taking any lock, and lets a new one find this one. */
    session->fenced = progress->present && !segments_check(store, database, progress, true);
    if (session->fenced) {
        return false;
    }
    if (store->retrying || store->host.source->traits.shape == SHAPE_QUEUE) {
        drop_repeats(store, database, &batch);
    }
    session->verdict = have_effect(session->sink, database, &batch);
    if (session->verdict != WEIR_ACK) {
        return false;
    }
    if (progress->present && progress->to.at != progress->from.at) {
        session->fenced = !segments_advance(store, database, progress);
    }
    if (database_wait(database) && database_is_cancelled(database)) {
        database_refuse(database, WEIR_TIMEOUT, "cancelled");
    }
    return !session->fenced && !delivery->rehearsal;
}

static enum outcome judge(struct session *session)
{
    struct delivery *delivery = session->delivery;
    const struct database *database = &session->database;
    weir_error *error = &delivery->job.error;
    enum outcome outcome = store_outcome(session->sink->store, database, error);
    for (uint32_t i = 0; i < delivery->count; i++) {
        delivery->messages[i]->repeat &= outcome == OUTCOME_DONE && session->verdict == WEIR_ACK;
        delivery->messages[i]->down = database->lost;
    }
    if (outcome == OUTCOME_DONE && session->fenced) {
        return segments_fenced(error);
    }
    if (outcome == OUTCOME_DONE) {
        delivery_judge(delivery, session->verdict, NULL);
    } else if (outcome == OUTCOME_FENCED && delivery->progress.present) {
        return OUTCOME_FENCED;
    } else if (database->fault == SQL_REFUSED ||
               (outcome == OUTCOME_AGAIN && database_is_cancelled(database))) {
        delivery_judge(delivery, WEIR_RETRY, database->error.message);
        delivery->culprit = database->culprit;
    } else if (outcome == OUTCOME_FATAL) {
        return OUTCOME_FATAL;
    } else {
        delivery_judge(delivery, WEIR_BUSY, error->message);
    }
    return OUTCOME_DONE;
}

static void run_session(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, task);
    if (session->prunes) {
        session->prune_at = seen_prune(session->sink->store, &session->database);
    }
    database_transact(&session->database, INTENT_DELIVER, deliver_batch, session);
    session->outcome = judge(session);
}

static void finish_session(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, task);
    struct sql_sink *sink = session->sink;
    list_remove(&session->link);
    list_prepend(&sink->idle, &session->link);
    if (session->prunes) {
        sink->prune_at = session->prune_at;
    }
    if (!sink->closed) {
        job_finish(&session->delivery->job, session->outcome);
    }
}

static struct session *add_session(struct sql_sink *sink)
{
    struct session *session = malloc(sizeof *session);
    if (!session) {
        return NULL;
    }
    const struct settings *settings = sink->store->host.settings;
    *session = (struct session){.task = {.run = run_session, .done = finish_session},
                                .sink = sink,
                                .database = store_database(sink->store)};
    struct database *database = &session->database;
    database->cancelled = &session->cancelled;
    /* Being locked out must show as busy, before the time-out makes it a failure. */
    database->patience = MIN(database->patience, settings->timeout / 2);
    database->longest_quiet = WEIR_FOREVER;
    database->longest_idle = MAX(
        database->longest_idle, sink->effect.handler ? settings->timeout : settings->claim_timeout);
    list_append(&sink->idle, &session->link);
    return session;
}

static void deliver(struct sink *base, struct delivery *delivery)
{
    struct sql_sink *sink = CONTAINER_OF(base, struct sql_sink, sink);
    struct session *session =
        sink->idle.first ? LIST_FIRST_OF(&sink->idle, struct session, link) : add_session(sink);
    if (!session) {
        delivery_judge(delivery, WEIR_BUSY, "out of memory");
        job_finish(&delivery->job, OUTCOME_DONE);
        return;
    }
    list_move(&sink->busy, &session->link);
    atomic_store(&session->cancelled, false);
    session->delivery = delivery;
    session->prunes = sink->prune_at != NEVER && clock_now() >= sink->prune_at;
    sink->prune_at = session->prunes ? NEVER : sink->prune_at;
    delivery->job.state = session;
    workers_submit(sink->workers, &session->task);
}

static void cancel(struct sink *sink, struct delivery *delivery)
{
    (void)sink;
    struct session *session = delivery->job.state;
    if (session && session->delivery == delivery) {
        atomic_store(&session->cancelled, true);
    }
}

static void close_sink(struct sink *base)
{
    struct sql_sink *sink = CONTAINER_OF(base, struct sql_sink, sink);
    sink->closed = true;
    LIST_EACH (session, &sink->busy, struct session, link) {
        atomic_store(&session->cancelled, true);
    }
    workers_free(sink->workers);
    LIST_EACH (session, &sink->idle, struct session, link) {
        database_close(&session->database);
        free(session);
    }
    arena_free(&sink->arena);
    free(sink);
}

static bool verify_script(struct database *database, void *argument)
{
    const struct sql_sink *sink = argument;
    if (sink->store->host.probing) { /* the store has taken back what it made */
        schema_run_setup(sink->store, database);
    }
    for (size_t i = 0; i < sink->script.count && !database->fault; i++) {
        database->dialect->verify(database, sink->script.statements[i].text);
        if (database->fault == SQL_REFUSED) {
            error_format(&database->error, database->error.status,
                         "sink: statement %zu cannot run in %s: %s", i + 1, sink->store->label,
                         database->error.message);
        }
    }
    return false;
}

static weir_status prepare_script(struct sql_sink *sink, weir_error *error)
{
    struct sql_store *store = sink->store;
    weir_error cause;
    if (sql_script_parse(&sink->script, &sink->arena, sink->effect.statements,
                         store->dialect->flavour, true, &cause) != WEIR_OK) {
        return error_set(error, cause.status, "sink: %s", cause.message);
    }
    struct session *session = add_session(sink);
    if (!session) {
        return error_no_memory(error);
    }
    enum intent intent = store->host.probing ? INTENT_WRITE : INTENT_READ;
    bool verified = database_transact(&session->database, intent, verify_script, sink);
    return verified ? WEIR_OK : store_error(store, &session->database, error);
}

weir_status deliveries_open(struct store *base, const struct effect *effect,
                            const struct sink_traits *traits, struct sink **out, weir_error *error)
{
    static const struct sink_ops ops = {deliver, cancel, close_sink};
    struct sql_store *store = sql_store_of(base);
    struct sql_sink *sink = malloc(sizeof *sink);
    if (!sink) {
        return error_no_memory(error);
    }
    bool marks_seen = !store->retrying && store->host.source->traits.shape == SHAPE_QUEUE &&
                      store->host.settings->seen_retention > 0;
    *sink = (struct sql_sink){.sink = {&ops, *traits},
                              .store = store,
                              .effect = *effect,
                              .prune_at = marks_seen ? 0 : NEVER};
    sink->sink.traits.most_concurrency = store->dialect->shared ? MOST_CONNECTIONS : 1;
    weir_status status =
        workers_new(&sink->workers, store->host.loop, sink->sink.traits.most_concurrency, error);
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
