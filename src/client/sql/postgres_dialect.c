/* A connection to PostgreSQL. What is sent between two waits goes as one pipeline.
 *
 * Nothing relies on the session: settings and locks last for a transaction, and statements are
 * given names only on a direct connection. So it works behind a pooler. */
#include "client/sql/postgres_values.h"

#if WEIR_WITH_POSTGRES

#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "io/thread.h"

#define CANCELLING_TIME WEIR_SECONDS(1)
/* A result that is still to come. */
struct awaited {
    struct statement *preparing;
    struct reply *reply;
    void *subject;
    bool foreign;
};

struct postgres_connection {
    PGconn *postgres;
    bool direct;
    bool stale;     /* to be replaced when the transaction has ended */
    unsigned names; /* given to statements */
    struct buffer awaited;
};

static PGconn *postgres_of(const struct database *database)
{
    const struct postgres_connection *connection = database->connection;
    return connection->postgres;
}

static void disconnect(struct database *database)
{
    struct postgres_connection *connection = database->connection;
    LIST_EACH (statement, &database->statements, struct statement, link) {
        statement->prepared = NULL;
    }
    PQfinish(connection->postgres);
    buffer_free(&connection->awaited);
    free(connection);
    database->connection = NULL;
}

/* Hangs up, which makes the server roll back. `why` is NULL for libpq's words. */
static void abandon(struct database *database, const char *why)
{
    struct postgres_connection *connection = database->connection;
    weir_error error;
    if (why) {
        error_format(&error, WEIR_TIMEOUT, "%s", why);
    } else {
        postgres_error(&error, connection->postgres, NULL, "%s", "");
    }
    database_fail(database, SQL_UNAVAILABLE, &error);
    database->lost = true;
    disconnect(database);
}

/* Blocks for as long as the server does not answer. */
static void *send_cancel(void *request)
{
    char ignored[256];
    PQcancel(request, ignored, sizeof ignored);
    PQfreeCancel(request);
    return NULL;
}

/* The server is asked to stop only work that might otherwise run on for ever. */
static void cancel(struct database *database, PGconn *postgres)
{
    PGcancel *request = database->reply_timeout == WEIR_FOREVER ? PQgetCancel(postgres) : NULL;
    if (request && !thread_try(send_cancel, request, CANCELLING_TIME)) {
        PQfreeCancel(request);
    }
    abandon(database, "cancelled");
}

/* False once it has hung up. */
static bool await_result(struct database *database)
{
    PGconn *postgres = postgres_of(database);
    switch (postgres_await(postgres, database->reply_timeout, database->cancelled)) {
    case POSTGRES_READY:
        return true;
    case POSTGRES_LOST:
        abandon(database, NULL);
        break;
    case POSTGRES_CANCELLED:
        cancel(database, postgres);
        break;
    case POSTGRES_SILENT:
        abandon(database, "the server does not answer");
        break;
    }
    return false;
}

/* A prepared statement whose columns a migration has changed. */
static bool needs_preparing_again(const PGresult *result)
{
    const char *function = PQresultErrorField(result, PG_DIAG_SOURCE_FUNCTION);
    return bytes_is(bytes_of(function), "RevalidateCachedQuery");
}

static void take_failure(struct database *database, const struct awaited *awaited,
                         const PGresult *result)
{
    struct postgres_connection *connection = database->connection;
    enum sql_fault fault = postgres_fault(connection->postgres, result);
    if (!awaited->foreign && postgres_failed_with(result, "57014")) { /* statement_timeout */
        fault = SQL_UNAVAILABLE;
    } else if (postgres_failed_with(result, "25006")) { /* the address may lead elsewhere by now */
        connection->stale = true;
    } else if (needs_preparing_again(result)) {
        connection->stale = true;
        fault = SQL_CONFLICT;
    }
    if (postgres_failed_with(result, "53100")) {
        database->full = true;
    }
    weir_error error;
    postgres_error(&error, connection->postgres, result, "%s", "");
    database_fail_request(database, fault, &error, awaited->foreign, awaited->subject);
}

static void take_result(struct database *database, const struct awaited *awaited, PGresult *result)
{
    ExecStatusType status = PQresultStatus(result);
    if (status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK) {
        if (awaited->reply) {
            postgres_decode(database, result, awaited->reply);
        }
        return;
    }
    if (awaited->preparing) {
        awaited->preparing->prepared = NULL;
    }
    if (status == PGRES_COPY_IN || status == PGRES_COPY_OUT || status == PGRES_COPY_BOTH) {
        database_refuse(database, WEIR_INVALID, "COPY cannot be used here");
        disconnect(database);
    } else if (status != PGRES_PIPELINE_ABORTED) {
        take_failure(database, awaited, result);
    }
}

/* Without `awaited` the result is dropped. False once it has hung up. */
static bool next_result(struct database *database, const struct awaited *awaited)
{
    if (!await_result(database)) {
        return false;
    }
    PGresult *result = PQgetResult(postgres_of(database));
    if (awaited) {
        take_result(database, awaited, result);
    }
    PQclear(result);
    return database->connection != NULL;
}

static void wait_for_results(struct database *database)
{
    struct postgres_connection *connection = database->connection;
    if (!connection || PQpipelineStatus(connection->postgres) == PQ_PIPELINE_OFF) {
        return;
    }
    PGconn *postgres = connection->postgres;
    if (!PQpipelineSync(postgres)) {
        abandon(database, NULL);
        return;
    }
    size_t count = connection->awaited.size / sizeof(struct awaited);
    for (size_t i = 0; i < count; i++) {
        struct awaited awaited;
        memcpy(&awaited, connection->awaited.data + i * sizeof awaited, sizeof awaited);
        /* Each request's result is followed by a NULL. */
        if (!next_result(database, &awaited) || !next_result(database, NULL)) {
            return;
        }
    }
    if (!next_result(database, NULL)) { /* the sync's */
        return;
    }
    buffer_clear(&connection->awaited);
    if (PQstatus(postgres) != CONNECTION_OK || !PQexitPipelineMode(postgres)) {
        abandon(database, NULL);
    }
}

/* Notes that one more result will come, if the request could be sent. */
static bool expect(struct database *database, bool sent, struct awaited awaited)
{
    struct postgres_connection *connection = database->connection;
    buffer_add(&connection->awaited, (weir_bytes){(const char *)&awaited, sizeof awaited});
    if (connection->awaited.failed) {
        database_out_of_memory(database);
    }
    if (!sent || connection->awaited.failed) {
        abandon(database, NULL);
    }
    return database->connection != NULL;
}

static void send_request(struct database *database, struct statement *statement,
                         const struct request *request, struct reply *reply)
{
    struct postgres_connection *connection = database->connection;
    PGconn *postgres = connection->postgres;
    struct awaited awaited = {
        .reply = reply, .subject = request->subject, .foreign = request->foreign};
    struct postgres_parameters p;
    postgres_encode(&p, request);
    int count = (int)request->value_count;
    int format = reply ? BINARY : 0;
    if (!PQenterPipelineMode(postgres)) {
        abandon(database, NULL);
        return;
    }
    if (!connection->direct) {
        expect(database,
               PQsendQueryParams(postgres, statement->text, count, p.types, p.data, p.sizes,
                                 p.formats, format),
               awaited);
        return;
    }
    if (!statement->prepared) {
        snprintf(statement->name, sizeof statement->name, "weir_%u", ++connection->names);
        statement->prepared = statement->name;
        if (!expect(database,
                    PQsendPrepare(postgres, statement->name, statement->text, count, p.types),
                    (struct awaited){.preparing = statement, .foreign = request->foreign})) {
            return;
        }
    }
    expect(
        database,
        PQsendQueryPrepared(postgres, statement->name, count, p.data, p.sizes, p.formats, format),
        awaited);
}

static void connect_to_server(struct database *database)
{
    struct postgres_connection *connection = calloc(1, sizeof *connection);
    if (!connection) {
        database_out_of_memory(database);
        return;
    }
    weir_error error;
    if (postgres_connect(&connection->postgres, database->address, &error) != WEIR_OK) {
        database_fail(database, SQL_UNAVAILABLE, &error);
        database->lost = true;
        free(connection);
        return;
    }
    database->connection = connection;
    PQsetnonblocking(connection->postgres, true);
    /* A pooler makes up the process id that it greets us with. */
    struct reply pid = database_ask(database, PLAIN_SQL("SELECT pg_backend_pid()"));
    if (!database->fault) {
        connection->direct = reply_integer(&pid) == PQbackendPID(connection->postgres);
    }
}

/* A server that went away while we were idle has left its last words and an end of file. */
static bool is_alive(PGconn *postgres)
{
    struct pollfd watch = {.fd = PQsocket(postgres), .events = POLLIN};
    while (PQstatus(postgres) == CONNECTION_OK && poll(&watch, 1, 0) > 0) {
        if (!PQconsumeInput(postgres)) {
            return false;
        }
    }
    return PQstatus(postgres) == CONNECTION_OK;
}

/* For a setting in which 0 means no limit. */
static struct value as_time_limit(weir_duration duration)
{
    int64_t millis = duration / WEIR_MILLIS(1);
    return as_integer(millis > INT_MAX ? 0 : MAX(millis, 1));
}

static void begin(struct database *database, enum intent intent)
{
    struct postgres_connection *connection = database->connection;
    if (connection && !database->transient &&
        (connection->stale || !is_alive(connection->postgres))) {
        disconnect(database);
    }
    if (!database->connection) {
        connect_to_server(database);
    }
    database_send(
        database,
        PLAIN_SQL(intent == INTENT_DELIVER ? "BEGIN" : "BEGIN ISOLATION LEVEL READ COMMITTED"),
        NULL);
    /* A wait for a lock must end well before statement_timeout, which would blame the message. */
    database_send(database,
                  SQL("SELECT set_config('lock_timeout', least(?1, nullif(ceil(extract(epoch FROM"
                      "  current_setting('statement_timeout')::interval) * 1000 / 3)::bigint, 0))"
                      "  ::text, true),"
                      " set_config('idle_in_transaction_session_timeout', ?2::text, true)",
                      as_time_limit(database->lock_timeout), as_time_limit(database->idle_timeout)),
                  NULL);
}

/* A deferred constraint fails here, which is the user's statement failing. */
static void commit(struct database *database)
{
    database_send(database, &(struct request){.sql = "COMMIT", .foreign = true}, NULL);
    wait_for_results(database);
    database->uncertain = database->fault == SQL_UNAVAILABLE && database->lost;
}

static void roll_back(struct database *database)
{
    wait_for_results(database);
    struct postgres_connection *connection = database->connection;
    if (!connection || PQtransactionStatus(connection->postgres) == PQTRANS_IDLE) {
        return;
    }
    /* If this fails the server rolls back all the same, so the earlier result stands. */
    enum sql_fault fault = database->fault;
    weir_error error = database->error;
    void *failed_subject = database->failed_subject;
    database->fault = SQL_FINE;
    database_ask(database, PLAIN_SQL("ROLLBACK"));
    if (database->fault && database->connection) {
        disconnect(database);
    }
    database->fault = fault;
    database->error = error;
    database->failed_subject = failed_subject;
}

static PGconn *idle_connection(struct database *database)
{
    return database_wait(database) ? postgres_of(database) : NULL;
}

/* Privileges and the target of ON CONFLICT are checked only with a plan. Planning with no message
 * may fail in other ways, which mean nothing. */
static void verify(struct database *database, const char *sql)
{
    static const char *const nulls[PARAMETER_COUNT];
    Oid types[PARAMETER_COUNT];
    for (enum sql_parameter i = 0; i < PARAMETER_COUNT; i++) {
        types[i] = sql_parameter_is_bytes(i) ? BYTEA_OID : TEXT_OID;
    }
    database_send(database, PLAIN_SQL("SAVEPOINT weir"), NULL);
    PGconn *postgres = idle_connection(database);
    weir_bytes explain = arena_format(&database->arena, "EXPLAIN (COSTS OFF) %s", sql);
    if (!postgres || !explain.data) {
        database_out_of_memory(database);
        return;
    }
    PGresult *result = PQprepare(postgres, "", sql, PARAMETER_COUNT, types);
    bool failed = PQresultStatus(result) != PGRES_COMMAND_OK;
    if (!failed) {
        PQclear(result);
        result = PQexecParams(postgres, explain.data, PARAMETER_COUNT, types, nulls, NULL, NULL, 0);
        failed = postgres_failed_with(result, "42") && !postgres_failed_with(result, "42601");
    }
    if (failed) {
        take_result(database, &(struct awaited){.foreign = true}, result);
    }
    PQclear(result);
    database_ask(database, &(struct request){.sql = "ROLLBACK TO weir"});
}

static void *lend(struct database *database)
{
    PGconn *postgres = idle_connection(database);
    if (postgres) {
        PQsetnonblocking(postgres, false);
    }
    return postgres;
}

static void take_back(struct database *database, bool accepted)
{
    PGconn *postgres = postgres_of(database);
    PGTransactionStatusType state = PQtransactionStatus(postgres);
    weir_error error;
    if (state == PQTRANS_IDLE || (state == PQTRANS_ACTIVE && accepted)) {
        error_format(&error, WEIR_INVALID,
                     "the handler ended its transaction or left a query running: it must do "
                     "neither, or effects may happen twice");
        database_fail(database, SQL_BROKEN, &error);
    } else if (state == PQTRANS_INERROR && accepted) {
        postgres_error(&error, postgres, NULL, "the handler accepted a failed transaction");
        database_fail(database, SQL_REFUSED, &error);
    }
    if (state == PQTRANS_UNKNOWN || state == PQTRANS_ACTIVE || !PQexitPipelineMode(postgres) ||
        PQsetnonblocking(postgres, true) != 0) {
        abandon(database, NULL);
    }
}

const struct dialect postgres_dialect = {
    .kind = "postgres",
    .flavour = FLAVOUR_POSTGRES,
    .shared = true,
    .parameter = '$',
    .begin = begin,
    .send = send_request,
    .wait = wait_for_results,
    .commit = commit,
    .roll_back = roll_back,
    .verify = verify,
    .lend = lend,
    .take_back = take_back,
    .disconnect = disconnect,
};

#endif
