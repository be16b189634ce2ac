/* Opening SQLite databases, and reading their failures. */
#ifndef WEIR_CLIENT_SQL_SQLITE_H
#define WEIR_CLIENT_SQL_SQLITE_H

#include <sqlite3.h>

#include "client/sql/sql.h"

enum sqlite_access {
    DATABASE_READ,  /* an existing database, read-only */
    DATABASE_WRITE, /* an existing one, as it is */
    DATABASE_CREATE /* made if it is missing, and put in WAL mode */
};

/* What follows "sqlite:"; NULL for another kind of address. */
const char *sqlite_path(const char *address);

/* The connection is for one thread at a time, waits `lock_timeout` for a lock, and syncs every
 * commit. `path` is always a file's name, never a URI or ":memory:". Close it with sqlite3_close.
 */
weir_status sqlite_open(sqlite3 **connection, const char *path, enum sqlite_access access,
                        weir_duration lock_timeout, weir_error *error);

/* Fails if `path` no longer leads to the connection's file, which SQLite would go on using. */
weir_status sqlite_check_file(sqlite3 *connection, const char *path, weir_error *error);

enum sql_fault sqlite_fault(int code);
/* Whether the last failure was a full disk, a used quota or a limit on a file's size. */
bool sqlite_is_full(sqlite3 *connection);

/* Writes "WHAT: SQLite's words for the connection's last failure", and picks the status. */
weir_status sqlite_error(weir_error *error, sqlite3 *connection, const char *format, ...)
    PRINTF_LIKE(3, 4);

#endif
