/* The reader's connection to PostgreSQL. Each query is a transaction of its own, with a new
 * snapshot, and leaves no setting or prepared statement behind. A failure disconnects, unless
 * it was only the statement that failed. */
#ifndef WEIR_SOURCE_TABLE_POSTGRES_SESSION_H
#define WEIR_SOURCE_TABLE_POSTGRES_SESSION_H

#include "base/arena.h"
#include "client/sql/postgres.h"

#if WEIR_WITH_POSTGRES

#define SESSION_TIMEOUT WEIR_SECONDS(60)

struct postgres_session {
    PGconn *connection;        /* NULL while there is none */
    bool direct;               /* no pooler is in between */
    bool unconvertible;        /* the last query failed on text that has no UTF-8 form */
    weir_duration timeout;     /* for an answer */
    const atomic_bool *closed; /* ends every wait for an answer */
    const char *table;         /* for errors */
    struct buffer text;
};

/* WEIR_IO and WEIR_NO_MEMORY may pass; other failures will not. */

weir_status session_connect(struct postgres_session *session, const char *url, weir_error *error);

/* Whether the connection has a server process to itself, as it does directly and in a pooler's
 * session mode. Behind a pooler this makes a second connection for a moment. */
bool session_is_exclusive(struct postgres_session *session, const char *url);

/* Runs statements, of which one may give rows. Those are in *result, which the caller clears. */
weir_status session_query(struct postgres_session *session, PGresult **result, weir_error *error,
                          const char *format, ...) PRINTF_LIKE(4, 5);

/* The same, without holding more than a row: `take` is given each as a result's row 0. */
typedef void row_taker(const PGresult *row, void *user);
weir_status session_stream(struct postgres_session *session, row_taker *take, void *user,
                           weir_error *error, const char *format, ...) PRINTF_LIKE(5, 6);

/* Waits until the server sends something, `other` can be read (which gives false), or the
 * deadline. Disconnects if the server has gone. */
bool session_wait(struct postgres_session *session, int other, weir_time deadline);

/* Drops the notifications that have come, and says whether there were any. */
bool session_notified(struct postgres_session *session);

/* The text as an SQL string, in the arena; NULL for NULL. Sets *failed without memory. */
const char *session_literal(struct postgres_session *session, struct arena *arena, const char *text,
                            bool *failed);

void session_disconnect(struct postgres_session *session);

/* Of row 0. */
int64_t result_integer(const PGresult *result, int column, int64_t if_null);
weir_bytes result_text(const PGresult *result, int column);
bool result_is_true(const PGresult *result, int column);

#endif

#endif
