/* Connecting to PostgreSQL, and reading its failures. No text from here holds a password. */
#ifndef WEIR_CLIENT_SQL_POSTGRES_H
#define WEIR_CLIENT_SQL_POSTGRES_H

#include "client/sql/sql.h"

/* postgres://... or postgresql://... */
bool postgres_matches(const char *address);

/* A URL's host, port and database, as in "postgres://db:5432/shop", and nothing else of it. */
struct postgres_name {
    char text[200];
};

/* Checks the URL, with no I/O. WEIR_UNSUPPORTED in a build without libpq. */
weir_status postgres_describe(const char *url, struct postgres_name *name, weir_error *error);

/* SQL for when the server last recovered from a crash or began as a standby, in microseconds since
 * 1970. Commits may have been lost if it changes. Recovery discards the statistics, which a clean
 * restart keeps; and unlike the control file, any role may read them on any host. */
#define POSTGRES_RECOVERED_AT                                                                      \
    "coalesce((extract(epoch FROM (pg_stat_get_archiver()).stats_reset) * 1000000)::bigint, 0)"

#if WEIR_WITH_POSTGRES
#include <libpq-fe.h>
#include <stdatomic.h>

/* Blocks. The connection speaks UTF-8 and prints no notices. Unless the URL says otherwise,
 * connecting takes 10 s at most, and a peer that has gone is noticed within 30 s. WEIR_DENIED and
 * WEIR_NOT_FOUND are the server's refusals; WEIR_IO is worth trying again. Close it with PQfinish.
 */
weir_status postgres_connect(PGconn **connection, const char *url, weir_error *error);

enum postgres_wait { POSTGRES_READY, POSTGRES_LOST, POSTGRES_CANCELLED, POSTGRES_SILENT };

/* Sends what is buffered, and waits until PQgetResult would not block. It gives up when the server
 * has been silent for `timeout`, or soon after *cancelled is set, which may be NULL. Unless it is
 * ready, the connection can only be closed. */
enum postgres_wait postgres_await(PGconn *connection, weir_duration timeout,
                                  const atomic_bool *cancelled);

/* `result` may be NULL, as libpq leaves it without a connection or memory. */
enum sql_fault postgres_fault(const PGconn *connection, const PGresult *result);

/* Whether the result failed with this SQLSTATE, or with one of this two-letter class. */
bool postgres_failed_with(const PGresult *result, const char *state);

/* Writes "WHAT: the server's or libpq's words", and picks the status. `result` may be NULL. */
weir_status postgres_error(weir_error *error, const PGconn *connection, const PGresult *result,
                           const char *format, ...) PRINTF_LIKE(4, 5);
#endif

#endif
