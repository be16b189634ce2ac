/* A limit store in PostgreSQL, or in SQLite for the processes of one host. Calls wait for no disk:
 * those who share a limit restore it after a crash. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "client/sql/database.h"
#include "client/sql/postgres.h"
#include "client/sql/sqlite.h"
#include "ratelimit/store/limit_store.h"

/* clang-format off */
#define CREATE_TABLE \
    "CREATE {unlogged} TABLE IF NOT EXISTS weir_limits (" \
    " name text NOT NULL, bucket text NOT NULL," \
    " level double precision NOT NULL, level_at bigint NOT NULL," \
    " rate double precision NOT NULL, burst double precision NOT NULL, stamp bigint NOT NULL," \
    " PRIMARY KEY (name, bucket)) {keyed}"

/* ?1 and ?2 are the name and the bucket. */
#define RATE "?3"
#define BURST "?4"
#define STAMP "?5"
#define CREDITS "?6"
#define CEILING "?7"
#define PAUSE "?8"

#define NEWER "(" STAMP " = 0 OR " STAMP " > l.stamp)"
#define EARNED "(l.level + {greatest}({micros} - l.level_at, 0) * l.rate / 1e6)"
#define CARRIED_OVER \
    "CASE WHEN " EARNED " < 0 AND l.rate > " RATE " THEN " EARNED " / l.rate * " RATE \
    " ELSE {least}(" EARNED ", l.burst, " BURST ") END"

#define RESERVE \
    "INSERT INTO weir_limits AS l (name, bucket, rate, burst, stamp, level, level_at)" \
    " VALUES (?1, ?2, " RATE ", " BURST "," \
    "  CASE WHEN " STAMP " = 0 THEN {micros} ELSE " STAMP " END," \
    "  {least}(" BURST ", " CEILING ") - " CREDITS ", {micros} + " PAUSE ")" \
    " ON CONFLICT (name, bucket) DO UPDATE SET" \
    "  level = {least}(" CEILING "," \
    "    CASE WHEN " NEWER " THEN " CARRIED_OVER " ELSE {least}(" EARNED ", l.burst) END)" \
    "   - CASE WHEN " NEWER " OR " STAMP " = l.stamp THEN " CREDITS " ELSE 0 END," \
    "  level_at = {greatest}(l.level_at, excluded.level_at)," \
    "  rate = CASE WHEN " NEWER " THEN excluded.rate ELSE l.rate END," \
    "  burst = CASE WHEN " NEWER " THEN excluded.burst ELSE l.burst END," \
    "  stamp = {greatest}(excluded.stamp, l.stamp + CASE WHEN " NEWER " THEN 1 ELSE 0 END)" \
    " RETURNING rate, burst, stamp, level, level_at - {micros}"

#define SWEEP \
    "DELETE FROM weir_limits WHERE (name, bucket) IN (SELECT name, bucket FROM weir_limits AS l" \
    " WHERE l.bucket LIKE '" KEY_BUCKET_PREFIX "%' AND l.level_at <= {micros}" \
    " AND " EARNED " >= l.burst {skip})"
/* clang-format on */

static weir_status describe(const char *address, struct limit_store_name *name, weir_error *error)
{
    const char *path = sqlite_path(address);
    struct postgres_name server = {0};
    if (path && !*path) {
        return error_set(error, WEIR_INVALID, "sqlite: needs a path, such as sqlite:limits.db");
    }
    weir_status status = path ? WEIR_OK : postgres_describe(address, &server, error);
    snprintf(name->text, sizeof name->text, "%s", path ? address : server.text);
    return status;
}

static weir_status explain(const struct database *database, weir_error *error)
{
    const weir_error *cause = &database->error;
    if (database->fault == SQL_FINE) {
        return WEIR_OK;
    }
    if (cause->status == WEIR_TIMEOUT) {
        return error_set(error, WEIR_IO, "PostgreSQL did not answer in time");
    }
    if (database->lost) {
        return error_copy(error, cause);
    }
    return error_set(error, cause->status, "cannot use the table weir_limits: %s", cause->message);
}

static bool send_statement(struct database *database, void *request)
{
    database_send(database, request, NULL);
    return true;
}

static weir_status run(struct database *database, enum intent intent, const char *sql,
                       weir_error *error)
{
    database_transact(database, intent, send_statement, &(struct request){.sql = sql});
    return explain(database, error);
}

/* A role that may not create tables can use one that is there. Of two that create it at once, one
 * fails, and then finds it. */
static weir_status find_table(struct database *database, weir_error *error)
{
    const char *look = "SELECT level, level_at, rate, burst, stamp FROM weir_limits LIMIT 0";
    weir_status status = run(database, INTENT_READ, look, error);
    if (database->lost || (status != WEIR_NOT_FOUND && status != WEIR_INVALID)) {
        return status;
    }
    status = run(database, INTENT_WRITE, CREATE_TABLE, error);
    if (status != WEIR_OK && status != WEIR_INVALID) {
        return status;
    }
    return run(database, INTENT_READ, look, status == WEIR_OK ? error : NULL);
}

static void close_connection(void *database)
{
    database_close(database);
    free(database);
}

static weir_status open_connection(void **connection, const char *address, weir_error *error)
{
    struct database *database = malloc(sizeof *database);
    if (!database) {
        return error_no_memory(error);
    }
    *database = (struct database){.dialect = dialect_of(address),
                                  .address = address,
                                  .file_mode = FILE_CREATE,
                                  .transient = true,
                                  .lock_timeout = LIMIT_STORE_TIMEOUT,
                                  .idle_timeout = WEIR_FOREVER,
                                  .reply_timeout = LIMIT_STORE_TIMEOUT};
    weir_status status = find_table(database, error);
    if (status != WEIR_OK) {
        close_connection(database);
        return status;
    }
    *connection = database;
    return WEIR_OK;
}

struct reserve_batch {
    const char *name;
    const struct reserve_call *calls;
    size_t count;
    struct reply replies[LIMIT_STORE_MAX_BATCH];
};

/* It waits for nothing before the commit, so a process that freezes holds no lock. Where many write
 * at once each call commits alone, or two batches could deadlock. */
static bool send_calls(struct database *database, void *argument)
{
    struct reserve_batch *batch = argument;
    for (size_t i = 0; i < batch->count; i++) {
        const struct reserve_call *call = &batch->calls[i];
        if (i > 0 && database->dialect->shared) {
            database_send(database, PLAIN_SQL("COMMIT AND CHAIN"), NULL);
        }
        database_send(database,
                      SQL(RESERVE, as_text(batch->name), as_text(call->bucket),
                          as_real(call->params.rate), as_real(call->params.burst),
                          as_integer(call->params.stamp), as_integer((int64_t)call->credits),
                          as_real(call->ceiling), as_integer(call->pause)),
                      &batch->replies[i]);
    }
    return true;
}

static weir_status reserve(void *database, const char *name, struct reserve_call *calls,
                           size_t count, weir_error *error)
{
    assert(count <= LIMIT_STORE_MAX_BATCH);
    struct reserve_batch batch = {.name = name, .calls = calls, .count = count};
    if (!database_transact(database, INTENT_WRITE, send_calls, &batch)) {
        return explain(database, error);
    }
    for (size_t i = 0; i < count; i++) {
        if (batch.replies[i].count != 1) {
            return error_set(error, WEIR_IO, "a trigger or a policy on weir_limits hid a row");
        }
        const struct value *row = reply_row(&batch.replies[i], 0);
        calls[i].answer.params.rate = row[0].real;
        calls[i].answer.params.burst = row[1].real;
        calls[i].answer.params.stamp = row[2].integer;
        calls[i].answer.level = row[3].real;
        calls[i].answer.pause = row[4].integer;
    }
    return WEIR_OK;
}

static weir_status sweep(void *database, weir_error *error)
{
    return run(database, INTENT_WRITE, SWEEP, error);
}

const struct limit_store_kind sql_limit_store = {.describe = describe,
                                                 .connect = open_connection,
                                                 .reserve = reserve,
                                                 .sweep = sweep,
                                                 .close = close_connection};
