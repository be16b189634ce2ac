/* A limit store for the processes of one host. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/error.h"
#include "client/sql/sqlite.h"

#define NOW "weir_now()"
#define LEAST "min"
#define GREATEST "max"
#include "ratelimit/store/statements.h"

struct connection {
    sqlite3 *sqlite;
    sqlite3_stmt *draw;
    int64_t now; /* read once the write lock is held */
};

static weir_status describe(const char *address, struct limit_store_name *name, weir_error *error)
{
    if (!*sqlite_path(address)) {
        return error_set(error, WEIR_INVALID, "sqlite: needs a path, such as sqlite:limits.db");
    }
    snprintf(name->text, sizeof name->text, "%s", address);
    return WEIR_OK;
}

static void tell_time(sqlite3_context *context, int count, sqlite3_value **arguments)
{
    (void)count, (void)arguments;
    sqlite3_result_int64(context, ((struct connection *)sqlite3_user_data(context))->now);
}

static void close_connection(void *self)
{
    struct connection *connection = self;
    sqlite3_finalize(connection->draw);
    sqlite3_close(connection->sqlite);
    free(connection);
}

static bool run(struct connection *connection, const char *sql)
{
    return sqlite3_exec(connection->sqlite, sql, NULL, NULL, NULL) == SQLITE_OK;
}

static weir_status open_connection(void **self, const char *address, weir_error *error)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection) {
        return error_no_memory(error);
    }
    weir_status status = sqlite_open(&connection->sqlite, sqlite_path(address), DATABASE_CREATE,
                                     LIMIT_STORE_PATIENCE, error);
    sqlite3 *sqlite = connection->sqlite;
    /* Only a power cut loses a commit that is not synced, and that ends all who share it. */
    if (status == WEIR_OK &&
        (!run(connection, "PRAGMA synchronous = NORMAL; CREATE " LIMITS_TABLE " WITHOUT ROWID") ||
         sqlite3_create_function(sqlite, "weir_now", 0, SQLITE_UTF8, connection, tell_time, NULL,
                                 NULL) != SQLITE_OK ||
         sqlite3_prepare_v2(sqlite, DRAW_STATEMENT, -1, &connection->draw, NULL) != SQLITE_OK)) {
        status = sqlite_error(error, sqlite, "cannot keep limits in %s", address);
    }
    if (status != WEIR_OK) {
        close_connection(connection);
        return status;
    }
    *self = connection;
    return WEIR_OK;
}

static bool begin(struct connection *connection)
{
    bool begun = run(connection, "BEGIN IMMEDIATE");
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    connection->now = (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
    return begun;
}

/* SQLite numbers $N by first use, which DRAW_STATEMENT keeps in order. */
static bool draw_one(sqlite3_stmt *statement, const char *name, struct draw *draw)
{
    sqlite3_bind_text(statement, 1, name, -1, SQLITE_STATIC);
    sqlite3_bind_text(statement, 2, draw->bucket, -1, SQLITE_STATIC);
    sqlite3_bind_double(statement, 3, draw->terms.rate);
    sqlite3_bind_double(statement, 4, draw->terms.burst);
    sqlite3_bind_int64(statement, 5, draw->terms.stamp);
    sqlite3_bind_int64(statement, 6, (int64_t)draw->credits);
    sqlite3_bind_double(statement, 7, draw->ceiling);
    sqlite3_bind_int64(statement, 8, draw->pause);
    if (sqlite3_step(statement) != SQLITE_ROW) {
        return false;
    }
    draw->answer.terms.rate = sqlite3_column_double(statement, 0);
    draw->answer.terms.burst = sqlite3_column_double(statement, 1);
    draw->answer.terms.stamp = sqlite3_column_int64(statement, 2);
    draw->answer.level = sqlite3_column_double(statement, 3);
    draw->answer.pause = sqlite3_column_int64(statement, 4);
    return sqlite3_reset(statement) == SQLITE_OK;
}

static weir_status finish(struct connection *connection, bool fine, weir_error *error)
{
    return fine && run(connection, "COMMIT")
               ? WEIR_OK
               : sqlite_error(error, connection->sqlite, "cannot write weir_limits");
}

static weir_status draw(void *self, const char *name, struct draw *draws, size_t count,
                        weir_error *error)
{
    struct connection *connection = self;
    bool fine = begin(connection);
    for (size_t i = 0; fine && i < count; i++) {
        fine = draw_one(connection->draw, name, &draws[i]);
    }
    return finish(connection, fine, error);
}

static weir_status sweep(void *self, weir_error *error)
{
    bool fine = begin(self) && run(self, "DELETE FROM weir_limits AS l WHERE " FULL_KEY);
    return finish(self, fine, error);
}

const struct limit_store_kind sqlite_limit_store = {describe, open_connection, draw, sweep,
                                                    close_connection};
