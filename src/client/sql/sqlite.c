#include "client/sql/sqlite.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/error.h"
#include "io/clock.h"

const char *sqlite_path(const char *address)
{
    return after_prefix(address, "sqlite:");
}

enum sql_fault sqlite_fault(int code)
{
    switch (code & 0xFF) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE:
        return SQL_FINE;
    case SQLITE_BUSY:
    case SQLITE_PROTOCOL:
    case SQLITE_NOMEM:
        return SQL_UNAVAILABLE;
    case SQLITE_FULL:
    case SQLITE_IOERR:
    case SQLITE_READONLY:
    case SQLITE_PERM:
    case SQLITE_CANTOPEN:
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        return code == SQLITE_IOERR_NOMEM ? SQL_UNAVAILABLE : SQL_BROKEN;
    default:
        return SQL_REFUSED;
    }
}

bool sqlite_is_full(sqlite3 *connection)
{
    int code = sqlite3_errcode(connection) & 0xFF;
    if (code != SQLITE_IOERR) {
        return code == SQLITE_FULL;
    }
    /* sqlite3_system_errno is not set by a commit, but the log's file knows its last failure. */
    sqlite3_file *log = NULL;
    int cause = 0;
    sqlite3_file_control(connection, "main", SQLITE_FCNTL_JOURNAL_POINTER, (void *)&log);
    if (log && log->pMethods) {
        log->pMethods->xFileControl(log, SQLITE_FCNTL_LAST_ERRNO, &cause);
    }
    return cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
}

static weir_status status_of(int code)
{
    switch (code) {
    case SQLITE_NOMEM:
        return WEIR_NO_MEMORY;
    case SQLITE_READONLY:
    case SQLITE_PERM:
        return WEIR_DENIED;
    case SQLITE_NOTADB:
        return WEIR_INVALID;
    default:
        return sqlite_fault(code) == SQL_REFUSED ? WEIR_INVALID : WEIR_IO;
    }
}

weir_status sqlite_error(weir_error *error, sqlite3 *connection, const char *format, ...)
{
    char what[300];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    int code = sqlite3_errcode(connection) & 0xFF;
    if ((code == SQLITE_CANTOPEN || code == SQLITE_IOERR) && sqlite3_system_errno(connection)) {
        return error_system(error, sqlite3_system_errno(connection), "%s: %s", what,
                            sqlite3_errmsg(connection));
    }
    return error_set(error, status_of(code), "%s%s%s", what, *what ? ": " : "",
                     sqlite3_errmsg(connection));
}

/* When two processes switch at once, SQLite fails one of them without waiting. */
static int switch_to_wal(sqlite3 *connection, weir_duration timeout)
{
    weir_time deadline = time_after(clock_now(), timeout);
    for (;;) {
        int code = sqlite3_exec(connection, "PRAGMA journal_mode = WAL", NULL, NULL, NULL);
        if ((code & 0xFF) != SQLITE_BUSY || clock_now() >= deadline) {
            return code;
        }
        sqlite3_sleep(5);
    }
}

weir_status sqlite_open(sqlite3 **connection, const char *path, enum sqlite_access access,
                        weir_duration lock_timeout, weir_error *error)
{
    static const int flags[] = {
        [DATABASE_READ] = SQLITE_OPEN_READONLY,
        [DATABASE_WRITE] = SQLITE_OPEN_READWRITE,
        [DATABASE_CREATE] = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE,
    };
    char file[PATH_MAX];
    *connection = NULL;
    if (!*path) {
        return error_set(error, WEIR_INVALID, "sqlite: needs a path, such as sqlite:weir.db");
    }
    if (snprintf(file, sizeof file, "%s%s", *path == '/' ? "" : "./", path) >= (int)sizeof file) {
        return error_set(error, WEIR_INVALID, "the path of sqlite:%.100s... is too long", path);
    }
    sqlite3 *opened = NULL;
    int code = sqlite3_open_v2(file, &opened, flags[access] | SQLITE_OPEN_NOMUTEX, NULL);
    if (code == SQLITE_OK) {
        sqlite3_extended_result_codes(opened, true);
        sqlite3_busy_timeout(opened, (int)MIN(lock_timeout / WEIR_MILLIS(1), INT_MAX));
        code = sqlite3_exec(opened, "PRAGMA synchronous = FULL", NULL, NULL, NULL);
    }
    if (code == SQLITE_OK && access == DATABASE_CREATE) {
        code = switch_to_wal(opened, lock_timeout);
    }
    if (code != SQLITE_OK) {
        weir_status status = sqlite_error(error, opened, "cannot open sqlite:%s", path);
        sqlite3_close(opened);
        return status;
    }
    *connection = opened;
    return WEIR_OK;
}

/* SQLite followed any symbolic links when it opened the file. */
static bool leads_elsewhere(sqlite3 *connection, const char *path)
{
    struct stat named, opened;
    if (stat(path, &named) != 0 || stat(sqlite3_db_filename(connection, "main"), &opened) != 0) {
        return false;
    }
    return named.st_dev != opened.st_dev || named.st_ino != opened.st_ino;
}

weir_status sqlite_check_file(sqlite3 *connection, const char *path, weir_error *error)
{
    int moved = false;
    sqlite3_file_control(connection, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
    if (moved || leads_elsewhere(connection, path)) {
        return error_set(error, WEIR_INVALID,
                         "sqlite:%s was replaced or removed while in use: start Weir again to use "
                         "the file that is there now",
                         path);
    }
    return WEIR_OK;
}
