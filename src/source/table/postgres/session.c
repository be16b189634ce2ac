#include "source/table/postgres/session.h"

#if WEIR_WITH_POSTGRES

#include <assert.h>
#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/units.h"
#include "io/clock.h"

#define PROBE_TIMEOUT WEIR_SECONDS(5) /* a full pool keeps a second connection waiting */

/* A migration may lock the table for long. The server gives up first, so that a stop is prompt and
 * no backend is left waiting. Whatever the role's settings, bytes have one form in a row's JSON,
 * and floating-point numbers keep all their digits. */
#define PREAMBLE                                                                                   \
    "SET LOCAL lock_timeout = '2s'; SET LOCAL jit = off;"                                          \
    " SET LOCAL bytea_output = hex; SET LOCAL extra_float_digits = 1;"

void session_disconnect(struct postgres_session *session)
{
    PQfinish(session->connection);
    session->connection = NULL;
}

bool session_wait(struct postgres_session *session, int other, weir_time deadline)
{
    struct pollfd watched[] = {{.fd = PQsocket(session->connection), .events = POLLIN},
                               {.fd = other, .events = POLLIN}};
    weir_duration left = deadline == NEVER ? session->timeout : MAX(deadline - clock_now(), 0);
    struct timespec timeout = {.tv_sec = left / WEIR_SECONDS(1), .tv_nsec = left % WEIR_SECONDS(1)};
    if (ppoll(watched, COUNT_OF(watched), &timeout, NULL) > 0 && watched[0].revents) {
        PQconsumeInput(session->connection);
    }
    if (PQstatus(session->connection) != CONNECTION_OK) {
        session_disconnect(session);
    }
    return !watched[1].revents;
}

bool session_notified(struct postgres_session *session)
{
    bool notified = false;
    for (PGnotify *notice; (notice = PQnotifies(session->connection)); PQfreemem(notice)) {
        notified = true;
    }
    return notified;
}

static weir_status fail(struct postgres_session *session, const PGresult *result, weir_error *error)
{
    weir_status status =
        postgres_error(error, session->connection, result, "cannot read table %s", session->table);
    session->unconvertible =
        postgres_failed_with(result, "22021") || postgres_failed_with(result, "22P05");
    /* Someone's statement_timeout, or a cancellation. */
    return postgres_failed_with(result, "57014") ? WEIR_IO : status;
}

/* *result is NULL after the last. A failure disconnects. */
static weir_status next_result(struct postgres_session *session, PGresult **result,
                               weir_error *error)
{
    enum postgres_wait waited =
        postgres_await(session->connection, session->timeout, session->closed);
    if (waited == POSTGRES_READY) {
        *result = PQgetResult(session->connection);
        return WEIR_OK;
    }
    if (waited == POSTGRES_LOST) {
        fail(session, NULL, error);
    } else {
        error_format(error, WEIR_IO, "cannot read table %s: no answer came in %s", session->table,
                     duration_text(session->timeout).text);
    }
    session_disconnect(session);
    return WEIR_IO;
}

static weir_status send_query(struct postgres_session *session, weir_error *error,
                              const char *format, va_list arguments) PRINTF_LIKE(3, 0);

static weir_status send_query(struct postgres_session *session, weir_error *error,
                              const char *format, va_list arguments)
{
    assert(session->connection);
    session->unconvertible = false;
    buffer_clear(&session->text);
    buffer_add_text(&session->text, PREAMBLE);
    buffer_format_list(&session->text, format, arguments);
    if (session->text.failed) {
        return error_no_memory(error);
    }
    if (!PQsendQuery(session->connection, session->text.data)) {
        weir_status status = fail(session, NULL, error);
        session_disconnect(session);
        return status;
    }
    return WEIR_OK;
}

static weir_status collect(struct postgres_session *session, PGresult **rows, row_taker *take,
                           void *user, weir_error *error)
{
    weir_status status = WEIR_OK;
    for (;;) {
        PGresult *result = NULL;
        /* The server's own last words say more than libpq's. */
        if (next_result(session, &result, status == WEIR_OK ? error : NULL) != WEIR_OK) {
            session->unconvertible = false;
            return WEIR_IO;
        }
        if (!result) {
            break;
        }
        ExecStatusType kind = PQresultStatus(result);
        if (kind == PGRES_TUPLES_OK && rows && !*rows) {
            *rows = result;
            continue;
        }
        if (kind == PGRES_SINGLE_TUPLE && take) {
            take(result, user);
        } else if (kind != PGRES_TUPLES_OK && kind != PGRES_COMMAND_OK && status == WEIR_OK) {
            status = fail(session, result, error);
        }
        PQclear(result);
    }
    if (PQstatus(session->connection) != CONNECTION_OK) {
        if (status == WEIR_OK) {
            status = fail(session, NULL, error);
        }
        session->unconvertible = false;
        session_disconnect(session);
    }
    return status;
}

weir_status session_query(struct postgres_session *session, PGresult **result, weir_error *error,
                          const char *format, ...)
{
    *result = NULL;
    va_list arguments;
    va_start(arguments, format);
    weir_status status = send_query(session, error, format, arguments);
    va_end(arguments);
    return status == WEIR_OK ? collect(session, result, NULL, NULL, error) : status;
}

weir_status session_stream(struct postgres_session *session, row_taker *take, void *user,
                           weir_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    weir_status status = send_query(session, error, format, arguments);
    va_end(arguments);
    if (status != WEIR_OK) {
        return status;
    }
    PQsetSingleRowMode(session->connection);
    return collect(session, NULL, take, user, error);
}

static weir_status find_backend(struct postgres_session *session, int64_t *pid, weir_error *error)
{
    PGresult *result;
    weir_status status = session_query(session, &result, error, "SELECT pg_backend_pid()");
    *pid = result_integer(result, 0, 0);
    PQclear(result);
    return status;
}

weir_status session_connect(struct postgres_session *session, const char *url, weir_error *error)
{
    int64_t pid = 0;
    weir_status status = postgres_connect(&session->connection, url, error);
    if (status == WEIR_OK) {
        status = find_backend(session, &pid, error);
    }
    /* A pooler makes up the process id that it greets us with. */
    session->direct = status == WEIR_OK && pid == PQbackendPID(session->connection);
    return status;
}

/* In transaction mode a pooler gives the other connection our idle process, or gives one of the two
 * a different process each time. */
bool session_is_exclusive(struct postgres_session *session, const char *url)
{
    if (session->direct) {
        return true;
    }
    struct postgres_session other = {
        .timeout = PROBE_TIMEOUT, .closed = session->closed, .table = session->table};
    struct postgres_session *const askers[] = {session, &other, &other, session};
    int64_t pids[COUNT_OF(askers)] = {0};
    weir_status status = postgres_connect(&other.connection, url, NULL);
    for (size_t i = 0; status == WEIR_OK && i < COUNT_OF(askers); i++) {
        status = find_backend(askers[i], &pids[i], NULL);
    }
    session_disconnect(&other);
    buffer_free(&other.text);
    return status == WEIR_OK && pids[0] == pids[3] && pids[1] == pids[2] && pids[0] != pids[1];
}

const char *session_literal(struct postgres_session *session, struct arena *arena, const char *text,
                            bool *failed)
{
    if (!text) {
        return "NULL";
    }
    char *quoted = PQescapeLiteral(session->connection, text, strlen(text));
    const char *copy = quoted ? arena_copy(arena, bytes_of(quoted)).data : NULL;
    PQfreemem(quoted);
    *failed |= !copy;
    return copy ? copy : "NULL";
}

weir_bytes result_text(const PGresult *result, int column)
{
    if (PQntuples(result) == 0 || PQgetisnull(result, 0, column)) {
        return (weir_bytes){0};
    }
    return (weir_bytes){PQgetvalue(result, 0, column), (size_t)PQgetlength(result, 0, column)};
}

int64_t result_integer(const PGresult *result, int column, int64_t if_null)
{
    weir_bytes text = result_text(result, column);
    return text.data ? strtoimax(text.data, NULL, 10) : if_null;
}

bool result_is_true(const PGresult *result, int column)
{
    return bytes_is(result_text(result, column), "t");
}

#endif
