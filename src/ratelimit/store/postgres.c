/* A limit store on PostgreSQL. Each draw is a transaction that is sent whole, so a process that
 * freezes holds no lock. The table is unlogged: draws wait for no disk, and those who share a limit
 * restore it after a crash. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "client/sql/postgres.h"
#include "io/clock.h"

#define NOW "CAST(extract(epoch FROM statement_timestamp()) * 1000000 AS bigint)"
#define LEAST "least"
#define GREATEST "greatest"
#include "ratelimit/store/statements.h"

static weir_status describe(const char *address, struct limit_store_name *name, weir_error *error)
{
    struct postgres_name described;
    weir_status status = postgres_describe(address, &described, error);
    if (status == WEIR_OK) {
        snprintf(name->text, sizeof name->text, "%s", described.text);
    }
    return status;
}

#if !WEIR_WITH_POSTGRES

const struct limit_store_kind postgres_limit_store = {.describe = describe};

#else

static bool send_statement(PGconn *connection, const char *sql, int count,
                           const char *const *values)
{
    return PQsendQueryParams(connection, sql, count, NULL, values, NULL, NULL, 0) == 1;
}

/* At a stricter default, those who share a row would fail instead of waiting their turn. After a
 * failure the connection can only be closed. */
static bool send_write(PGconn *connection, const char *sql, int count, const char *const *values)
{
    return send_statement(connection, "BEGIN ISOLATION LEVEL READ COMMITTED", 0, NULL) &&
           send_statement(connection, sql, count, values) &&
           send_statement(connection, "COMMIT", 0, NULL) && PQpipelineSync(connection) == 1;
}

/* PQgetResult, with a deadline. */
static bool next_result(PGconn *connection, weir_time deadline, PGresult **result)
{
    for (int unsent; (unsent = PQflush(connection)) != 0 || PQisBusy(connection);) {
        struct pollfd wanted = {PQsocket(connection), unsent ? POLLIN | POLLOUT : POLLIN, 0};
        weir_duration left = deadline - clock_now();
        if (unsent < 0 || left <= 0 ||
            (poll(&wanted, 1, (int)(left / WEIR_MILLIS(1)) + 1) < 0 && errno != EINTR) ||
            !PQconsumeInput(connection)) {
            return false;
        }
    }
    *result = PQgetResult(connection);
    return true;
}

/* Reads up to the next sync, and keeps the failure if there is one, or else the rows. The caller
 * clears *result, whatever this returns. */
static weir_status receive(PGconn *connection, PGresult **result, weir_error *error)
{
    weir_time deadline = clock_now() + LIMIT_STORE_PATIENCE;
    bool answered = true;
    bool synced = false;
    *result = NULL;
    /* A NULL follows each statement's result. A second says that nothing more will come. */
    for (int nulls = 0; answered && !synced && nulls < 2;) {
        PGresult *next = NULL;
        answered = next_result(connection, deadline, &next);
        nulls = next ? 0 : nulls + 1;
        ExecStatusType status = next ? PQresultStatus(next) : PGRES_EMPTY_QUERY;
        bool kept = status == PGRES_TUPLES_OK || status == PGRES_FATAL_ERROR;
        synced = status == PGRES_PIPELINE_SYNC;
        PQclear(kept ? *result : next);
        *result = kept ? next : *result;
    }
    if (!answered && PQstatus(connection) == CONNECTION_OK) {
        return error_set(error, WEIR_IO, "PostgreSQL did not answer in time");
    }
    return synced && (!*result || postgres_fault(connection, *result) == SQL_FINE)
               ? WEIR_OK
               : postgres_error(error, connection, *result, "cannot use the table weir_limits");
}

static weir_status not_sent(PGconn *connection, weir_error *error)
{
    return postgres_error(error, connection, NULL, "cannot send to PostgreSQL");
}

static weir_status await(PGconn *connection, bool sent, weir_error *error)
{
    PGresult *result = NULL;
    weir_status status = sent ? receive(connection, &result, error) : not_sent(connection, error);
    PQclear(result);
    return status;
}

static weir_status run(PGconn *connection, const char *sql, weir_error *error)
{
    return await(connection, send_statement(connection, sql, 0, NULL) && PQpipelineSync(connection),
                 error);
}

/* A role that may not create tables can use one that is there. Of two that create it at once, one
 * fails, and then finds it. */
static weir_status find_table(PGconn *connection, weir_error *error)
{
    const char *look = "SELECT FROM weir_limits LIMIT 0";
    weir_status status = run(connection, look, error);
    if (status == WEIR_NOT_FOUND) {
        status = run(connection, "CREATE UNLOGGED " LIMITS_TABLE, error);
        if (status == WEIR_INVALID && run(connection, look, NULL) == WEIR_OK) {
            status = WEIR_OK;
        }
    }
    return status;
}

static weir_status open_connection(void **self, const char *address, weir_error *error)
{
    PGconn *connection;
    weir_status status = postgres_connect(&connection, address, error);
    if (status != WEIR_OK) {
        return status;
    }
    status = PQsetnonblocking(connection, 1) == 0 && PQenterPipelineMode(connection) == 1
                 ? find_table(connection, error)
                 : not_sent(connection, error);
    if (status != WEIR_OK) {
        PQfinish(connection);
        return status;
    }
    *self = connection;
    return WEIR_OK;
}

static bool send_draw(PGconn *connection, const char *name, const struct draw *draw)
{
    char numbers[DRAW_PARAMETERS - 2][32];
    snprintf(numbers[0], sizeof numbers[0], "%.17g", draw->terms.rate);
    snprintf(numbers[1], sizeof numbers[1], "%.17g", draw->terms.burst);
    snprintf(numbers[2], sizeof numbers[2], "%" PRId64, draw->terms.stamp);
    snprintf(numbers[3], sizeof numbers[3], "%" PRIu64, draw->credits);
    snprintf(numbers[4], sizeof numbers[4], "%.17g", draw->ceiling);
    snprintf(numbers[5], sizeof numbers[5], "%" PRId64, draw->pause);
    const char *values[DRAW_PARAMETERS] = {name,       draw->bucket, numbers[0], numbers[1],
                                           numbers[2], numbers[3],   numbers[4], numbers[5]};
    return send_write(connection, DRAW_STATEMENT, DRAW_PARAMETERS, values);
}

static weir_status receive_draw(PGconn *connection, struct draw *draw, weir_error *error)
{
    PGresult *result;
    weir_status status = receive(connection, &result, error);
    if (status == WEIR_OK && PQntuples(result) != 1) {
        status = error_set(error, WEIR_IO, "a trigger or a policy on weir_limits hid a row");
    }
    if (status == WEIR_OK) {
        draw->answer.terms.rate = strtod(PQgetvalue(result, 0, 0), NULL);
        draw->answer.terms.burst = strtod(PQgetvalue(result, 0, 1), NULL);
        draw->answer.terms.stamp = strtoll(PQgetvalue(result, 0, 2), NULL, 10);
        draw->answer.level = strtod(PQgetvalue(result, 0, 3), NULL);
        draw->answer.pause = strtoll(PQgetvalue(result, 0, 4), NULL, 10);
    }
    PQclear(result);
    return status;
}

static weir_status draw(void *self, const char *name, struct draw *draws, size_t count,
                        weir_error *error)
{
    weir_status status = WEIR_OK;
    for (size_t i = 0; status == WEIR_OK && i < count; i++) {
        status = send_draw(self, name, &draws[i]) ? WEIR_OK : not_sent(self, error);
    }
    for (size_t i = 0; status == WEIR_OK && i < count; i++) {
        status = receive_draw(self, &draws[i], error);
    }
    return status;
}

static weir_status sweep(void *self, weir_error *error)
{
    const char *sql = "DELETE FROM weir_limits WHERE (name, bucket) IN (SELECT name, bucket"
                      " FROM weir_limits AS l WHERE " FULL_KEY " FOR UPDATE SKIP LOCKED)";
    return await(self, send_write(self, sql, 0, NULL), error);
}

static void close_connection(void *self)
{
    PQfinish(self);
}

const struct limit_store_kind postgres_limit_store = {describe, open_connection, draw, sweep,
                                                      close_connection};

#endif
