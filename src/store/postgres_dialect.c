/* A store in PostgreSQL. What is sent between two waits goes as one pipeline.
 *
 * Nothing relies on the session: settings and locks last for a transaction, and statements are
 * given names only on a direct connection. So it works behind a pooler. */
#include "client/postgres.h"
#include "store/database.h"

#if WEIR_WITH_POSTGRES

#include <endian.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "io/thread.h"

#define MILLIS_BETWEEN_LOOKS 50
#define CANCELLING_TIME WEIR_SECONDS(1)
#define BINARY 1

enum { BOOL_OID = 16, BYTEA_OID = 17, INT8_OID = 20, INT4_OID = 23, TEXT_OID = 25 };

/* A result that is still to come. */
struct awaited {
    struct statement *preparing;
    struct reply *reply;
    void *subject;
    bool foreign;
};

struct connection {
    PGconn *postgres;
    bool direct;
    bool stale;     /* to be replaced when the transaction has ended */
    unsigned names; /* given to statements */
    struct buffer awaited;
};

static void disconnect(struct database *database)
{
    struct connection *connection = database->connection;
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
    struct connection *connection = database->connection;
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
    PGcancel *request = database->longest_quiet == WEIR_FOREVER ? PQgetCancel(postgres) : NULL;
    if (request && !thread_try(send_cancel, request, CANCELLING_TIME)) {
        PQfreeCancel(request);
    }
    abandon(database, "cancelled");
}

/* Sends what is buffered, and waits until a result can be had. False once it has hung up. */
static bool await_result(struct database *database)
{
    PGconn *postgres = ((struct connection *)database->connection)->postgres;
    weir_time deadline = 0;
    while (PQisBusy(postgres)) {
        int unsent = PQflush(postgres);
        if (unsent >= 0 && !PQisBusy(postgres)) {
            break; /* a flush may read as well */
        }
        struct pollfd watch = {PQsocket(postgres), unsent ? POLLIN | POLLOUT : POLLIN, 0};
        int ready = unsent < 0 ? 0 : poll(&watch, 1, MILLIS_BETWEEN_LOOKS);
        if (unsent < 0 || (ready > 0 && !PQconsumeInput(postgres))) {
            abandon(database, NULL);
            return false;
        }
        if (database_is_cancelled(database)) {
            cancel(database, postgres);
            return false;
        }
        if (ready > 0 || deadline == 0) {
            deadline = time_after(clock_now(), database->longest_quiet);
        } else if (clock_now() >= deadline) {
            abandon(database, "the server does not answer");
            return false;
        }
    }
    return true;
}

static int64_t integer_of(weir_bytes bytes)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < bytes.size; i++) {
        bits = bits << 8 | (unsigned char)bytes.data[i];
    }
    return bytes.size == 4 ? (int32_t)bits : (int64_t)bits;
}

static void keep_rows(struct database *database, PGresult *result, struct reply *reply)
{
    int count = PQntuples(result);
    int width = PQnfields(result);
    reply->changed = strtoll(PQcmdTuples(result), NULL, 10);
    struct value *cells =
        count ? database_take(database, (size_t)count * (size_t)width, sizeof *cells) : NULL;
    for (int i = 0; cells && i < count * width; i++) {
        weir_bytes bytes = {PQgetvalue(result, i / width, i % width),
                            (size_t)PQgetlength(result, i / width, i % width)};
        Oid type = PQftype(result, i % width);
        if (type == INT8_OID || type == INT4_OID || type == BOOL_OID) {
            cells[i] = as_integer(integer_of(bytes));
            continue;
        }
        cells[i] = as_bytes(arena_copy(&database->arena, bytes));
        if (cells[i].bytes.size != bytes.size) {
            database_out_of_memory(database);
            return;
        }
    }
    *reply = (struct reply){reply->changed, cells ? (size_t)count : 0, (size_t)width, cells};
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
    struct connection *connection = database->connection;
    enum sql_fault fault = postgres_fault(connection->postgres, result);
    if (!awaited->foreign && postgres_failed_with(result, "57014")) { /* statement_timeout */
        fault = SQL_UNAVAILABLE;
    } else if (postgres_failed_with(result, "25006")) { /* the address may lead elsewhere by now */
        connection->stale = true;
    } else if (needs_preparing_again(result)) {
        connection->stale = true;
        fault = SQL_CONFLICT;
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
            keep_rows(database, result, awaited->reply);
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

static void wait_for_results(struct database *database)
{
    struct connection *connection = database->connection;
    if (!connection || PQpipelineStatus(connection->postgres) == PQ_PIPELINE_OFF) {
        return;
    }
    PGconn *postgres = connection->postgres;
    if (!PQpipelineSync(postgres)) {
        abandon(database, NULL);
        return;
    }
    size_t count = connection->awaited.size / sizeof(struct awaited);
    /* Each request's result is followed by a NULL, and the last of them by the sync's. */
    for (size_t i = 0; i <= 2 * count; i++) {
        if (!database->connection || !await_result(database)) {
            return;
        }
        PGresult *result = PQgetResult(postgres);
        if (i % 2 == 0 && i < 2 * count) {
            struct awaited awaited;
            memcpy(&awaited, connection->awaited.data + i / 2 * sizeof awaited, sizeof awaited);
            take_result(database, &awaited, result);
        }
        PQclear(result);
    }
    buffer_clear(&connection->awaited);
    if (PQstatus(postgres) != CONNECTION_OK || !PQexitPipelineMode(postgres)) {
        abandon(database, NULL);
    }
}

/* Notes that one more result will come, if the request could be sent. */
static bool expect(struct database *database, bool sent, struct awaited awaited)
{
    struct connection *connection = database->connection;
    buffer_add(&connection->awaited, (weir_bytes){(const char *)&awaited, sizeof awaited});
    if (connection->awaited.failed) {
        database_out_of_memory(database);
    }
    if (!sent || connection->awaited.failed) {
        abandon(database, NULL);
    }
    return database->connection != NULL;
}

/* Values go in binary form, which needs no escapes and cuts nothing short at a NUL. */
struct parameters {
    Oid types[MOST_VALUES];
    const char *data[MOST_VALUES];
    int sizes[MOST_VALUES], formats[MOST_VALUES];
    uint64_t integers[MOST_VALUES];
};

static void encode(struct parameters *out, const struct request *request)
{
    static const Oid types[] = {
        [VALUE_INTEGER] = INT8_OID, [VALUE_TEXT] = TEXT_OID, [VALUE_BYTES] = BYTEA_OID};
    for (size_t i = 0; i < request->value_count; i++) {
        const struct value *value = &request->values[i];
        bool integer = value->kind == VALUE_INTEGER;
        out->types[i] = types[value->kind];
        out->integers[i] = htobe64((uint64_t)value->integer);
        out->data[i] = integer ? (const char *)&out->integers[i] : value->bytes.data;
        out->sizes[i] = (int)(integer ? sizeof(uint64_t) : MIN(value->bytes.size, INT_MAX));
        out->formats[i] = BINARY;
    }
}

static void send_request(struct database *database, struct statement *statement,
                         const struct request *request, struct reply *reply)
{
    struct connection *connection = database->connection;
    PGconn *postgres = connection->postgres;
    struct awaited awaited = {NULL, reply, request->subject, request->foreign};
    struct parameters p;
    encode(&p, request);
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
    struct connection *connection = calloc(1, sizeof *connection);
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
    struct pollfd watch = {PQsocket(postgres), POLLIN, 0};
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
    struct connection *connection = database->connection;
    if (connection && (connection->stale || !is_alive(connection->postgres))) {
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
                      as_time_limit(database->patience), as_time_limit(database->longest_idle)),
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
    struct connection *connection = database->connection;
    if (!connection || PQtransactionStatus(connection->postgres) == PQTRANS_IDLE) {
        return;
    }
    /* If this fails the server rolls back all the same, so the earlier result stands. */
    enum sql_fault fault = database->fault;
    weir_error error = database->error;
    void *culprit = database->culprit;
    database->fault = SQL_FINE;
    database_ask(database, PLAIN_SQL("ROLLBACK"));
    if (database->fault && database->connection) {
        disconnect(database);
    }
    database->fault = fault;
    database->error = error;
    database->culprit = culprit;
}

static PGconn *idle_connection(struct database *database)
{
    return database_wait(database) ? ((struct connection *)database->connection)->postgres : NULL;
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
    PGconn *postgres = ((struct connection *)database->connection)->postgres;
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
    .spellings = {{"{now}", "(extract(epoch FROM statement_timestamp()) * 1000)::bigint"},
                  {"{recovered}", POSTGRES_RECOVERED_AT},
                  {"{lock}", "FOR UPDATE"},
                  {"{skip}", "FOR UPDATE SKIP LOCKED"},
                  {"{bytes}", "bytea"},
                  {"{keyed}", ""}},
    /* Unlike to_regclass, this sees what was committed while we waited for the lock. */
    .find_schema = "SELECT count(*) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
                   " WHERE c.relname = 'weir_format' AND n.nspname = ANY (current_schemas(false))",
    .lock_schema = "SELECT pg_advisory_xact_lock(2003134834, 0)", /* "weir" in ASCII */
    .find_forbidden =
        "SELECT 'weir_' || t, p FROM unnest(ARRAY['consumers', 'segments', 'claims', 'members',"
        " 'head_starts', 'letters', 'seen']) t,"
        " unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) p"
        " WHERE NOT has_table_privilege('weir_' || t, p)",
    /* A locked row's xmax names the transaction that has it. */
    .evict = "SELECT pg_terminate_backend(a.pid) FROM weir_segments s"
             " JOIN pg_stat_activity a ON a.backend_xid = s.xmax"
             " WHERE s.consumer = ?1 AND s.segment = ?2 AND a.pid <> pg_backend_pid()",
    .try_lock = "SELECT pg_try_advisory_xact_lock(?1)",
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
