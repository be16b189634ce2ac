#include "client/sql/postgres.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "io/clock.h"

#define MILLIS_BETWEEN_LOOKS 50 /* for a cancellation */

static const char *after_scheme(const char *address)
{
    const char *rest = after_prefix(address, "postgres://");
    return rest ? rest : after_prefix(address, "postgresql://");
}

bool postgres_matches(const char *address)
{
    return after_scheme(address) != NULL;
}

#if !WEIR_WITH_POSTGRES

weir_status postgres_describe(const char *url, struct postgres_name *name, weir_error *error)
{
    (void)url;
    (void)name;
    return error_set(error, WEIR_UNSUPPORTED,
                     "this build of Weir has no PostgreSQL: install libpq-dev and build it again");
}

#else

/* libpq knows a URL only by a scheme in lower case. */
static bool respell(struct buffer *out, const char *url)
{
    const char *rest = after_scheme(url);
    buffer_format(out, "postgres://%s", rest ? rest : "");
    return !out->failed;
}

/* A bare @ or / in a password would leave the rest of it in the host or the database's name. */
static bool has_stray_at(const char *rest)
{
    size_t user = strcspn(rest, "@/");
    const char *host = rest[user] == '@' ? rest + user + 1 : rest;
    const char *query = strchr(host, '?');
    const char *at = strchr(host, '@');
    return at && !(query && query < at && memchr(query, '=', (size_t)(at - query)));
}

static const char *option_of(const PQconninfoOption *options, const char *keyword)
{
    for (; options->keyword; options++) {
        if (options->val && strcmp(options->keyword, keyword) == 0) {
            return options->val;
        }
    }
    return "";
}

weir_status postgres_describe(const char *url, struct postgres_name *name, weir_error *error)
{
    struct buffer text = {0};
    char *complaint = NULL; /* which may quote the password */
    PQconninfoOption *options = respell(&text, url) ? PQconninfoParse(text.data, &complaint) : NULL;
    const char *port = options ? option_of(options, "port") : "";
    weir_status status = WEIR_OK;
    if (!options && !complaint) {
        status = error_no_memory(error);
    } else if (!options || !postgres_matches(url) || has_stray_at(after_scheme(url)) ||
               port[strspn(port, "0123456789,")]) {
        status = error_set(error, WEIR_INVALID,
                           "the PostgreSQL URL is not valid: write "
                           "postgres://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, with libpq's "
                           "options, and with @ / %% in a password as %%40 %%2F %%25");
    } else {
        snprintf(name->text, sizeof name->text, "postgres://%s%s%s/%s", option_of(options, "host"),
                 *port ? ":" : "", port, option_of(options, "dbname"));
    }
    PQconninfoFree(options);
    PQfreemem(complaint);
    buffer_free(&text);
    return status;
}

static void ignore_notice(void *user, const char *message)
{
    (void)user;
    (void)message;
}

/* libpq gives a failed connection no SQLSTATE, except in its verbose text. */
static weir_status status_of_connecting(PGconn *connection)
{
    const char *words = PQerrorMessage(connection);
    if (PQconnectionNeedsPassword(connection) || strstr(words, "authentication failed") ||
        strstr(words, "pg_hba.conf") || strstr(words, "permission denied for")) {
        return WEIR_DENIED;
    }
    return strstr(words, "\" does not exist") ? WEIR_NOT_FOUND : WEIR_IO;
}

weir_status postgres_connect(PGconn **connection, const char *url, weir_error *error)
{
    *connection = NULL;
    struct postgres_name name;
    weir_status status = postgres_describe(url, &name, error);
    if (status != WEIR_OK) {
        return status;
    }
    struct buffer text = {0};
    PGconn *made = NULL;
    if (respell(&text, url)) {
        /* The URL overrides what comes before it. */
        const char *keywords[] = {"connect_timeout",           "keepalives_idle",
                                  "keepalives_interval",       "tcp_user_timeout",
                                  "fallback_application_name", "dbname",
                                  "client_encoding",           NULL};
        const char *values[] = {"10", "10", "5", "30000", "weir", text.data, "UTF8", NULL};
        made = PQconnectdbParams(keywords, values, true);
    }
    buffer_free(&text);
    if (!made) {
        return error_no_memory(error);
    }
    if (PQstatus(made) != CONNECTION_OK) {
        postgres_error(error, made, NULL, "cannot connect to %s", name.text);
        status = status_of_connecting(made);
        if (error) {
            error->status = status;
        }
        PQfinish(made);
        return status;
    }
    PQsetNoticeProcessor(made, ignore_notice, NULL);
    *connection = made;
    return WEIR_OK;
}

enum postgres_wait postgres_await(PGconn *connection, weir_duration timeout,
                                  const atomic_bool *cancelled)
{
    weir_time deadline = 0;
    while (PQisBusy(connection)) {
        int unsent = PQflush(connection);
        if (unsent < 0 || PQstatus(connection) != CONNECTION_OK) {
            return POSTGRES_LOST;
        }
        if (!PQisBusy(connection)) {
            break; /* a flush may read as well */
        }
        struct pollfd watch = {.fd = PQsocket(connection),
                               .events = unsent ? POLLIN | POLLOUT : POLLIN};
        bool heard = poll(&watch, 1, MILLIS_BETWEEN_LOOKS) > 0;
        if (heard && !PQconsumeInput(connection)) {
            return POSTGRES_LOST;
        }
        if (cancelled && atomic_load_explicit(cancelled, memory_order_relaxed)) {
            return POSTGRES_CANCELLED;
        }
        if (heard || deadline == 0) {
            deadline = time_after(clock_now(), timeout);
        } else if (clock_now() >= deadline) {
            return POSTGRES_SILENT;
        }
    }
    return POSTGRES_READY;
}

bool postgres_failed_with(const PGresult *result, const char *state)
{
    const char *found = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    return found && strncmp(found, state, strlen(state)) == 0;
}

enum sql_fault postgres_fault(const PGconn *connection, const PGresult *result)
{
    static const struct {
        const char *state;
        enum sql_fault fault;
    } meanings[] = {
        {"40001", SQL_CONFLICT},    /* serialization failure */
        {"40P01", SQL_CONFLICT},    /* deadlock */
        {"53100", SQL_BROKEN},      /* disk full */
        {"XX001", SQL_BROKEN},      /* corrupt data */
        {"XX002", SQL_BROKEN},      /* corrupt index */
        {"55P03", SQL_UNAVAILABLE}, /* locked */
        {"25006", SQL_UNAVAILABLE}, /* read-only, or a standby, as during a failover */
        {"25P03", SQL_UNAVAILABLE}, /* ended for idling in a transaction */
        {"25P04", SQL_UNAVAILABLE}, /* ended by transaction_timeout */
        {"08", SQL_UNAVAILABLE},    /* connection */
        {"53", SQL_UNAVAILABLE},    /* resources */
        {"57P", SQL_UNAVAILABLE},   /* shutting down or starting up */
        {"58", SQL_UNAVAILABLE},    /* the server's system */
    };
    ExecStatusType status = PQresultStatus(result);
    if (status != PGRES_FATAL_ERROR && status != PGRES_BAD_RESPONSE) {
        return SQL_FINE;
    }
    if (PQstatus(connection) != CONNECTION_OK || !postgres_failed_with(result, "")) {
        return SQL_UNAVAILABLE;
    }
    for (size_t i = 0; i < COUNT_OF(meanings); i++) {
        if (postgres_failed_with(result, meanings[i].state)) {
            return meanings[i].fault;
        }
    }
    return SQL_REFUSED;
}

static weir_status status_of(const PGconn *connection, const PGresult *result)
{
    if (postgres_failed_with(result, "42501") || postgres_failed_with(result, "25006")) {
        return WEIR_DENIED;
    }
    if (postgres_failed_with(result, "42P01") || postgres_failed_with(result, "42703")) {
        return WEIR_NOT_FOUND;
    }
    return postgres_fault(connection, result) == SQL_REFUSED ? WEIR_INVALID : WEIR_IO;
}

weir_status postgres_error(weir_error *error, const PGconn *connection, const PGresult *result,
                           const char *format, ...)
{
    char what[300];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    const char *primary = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
    weir_bytes rest = bytes_of(PQerrorMessage(connection));
    weir_bytes words = primary ? bytes_of(primary) : bytes_cut(&rest, '\n');
    weir_status status = status_of(connection, result);
    return error_set(error, status, "%s%s%.*s%s%s", what, *what ? ": " : "", (int)words.size,
                     words.data, detail ? ": " : "", detail ? detail : "");
}

#endif
