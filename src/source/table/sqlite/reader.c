/* Reads a table of SQLite. It has one writer, so rows commit in the order of their ids, and a hole
 * is never filled. Each read is one transaction, and holds no lock after it. */
#include "source/table/sqlite/reader.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"

#define LINEAGE 1 /* SQLite keeps nothing that tells a restored table from its original */
/* Before this version, a limit on length is one on the whole row, unread columns included. */
#define LIMITS_EACH_VALUE 3040000

static void start_at(sqlite3_stmt *statement, int64_t id)
{
    sqlite3_reset(statement);
    sqlite3_bind_int64(statement, 1, id);
}

/* Steps to the next row, whose id is `lowest` or more. SQLite refuses to load a value past the
 * connection's limit, and the row is then taken with fewer columns. *from is NULL at the end. */
static weir_status step(struct sqlite_reader *sqlite, int64_t lowest, sqlite3_stmt **from,
                        weir_error *error)
{
    sqlite3_stmt *const fewer_columns[] = {sqlite->labels, sqlite->ids};
    if (*from != sqlite->rows) {
        *from = sqlite->rows;
        start_at(*from, lowest);
    }
    int code = sqlite3_step(*from);
    for (size_t i = 0; code == SQLITE_TOOBIG && i < COUNT_OF(fewer_columns); i++) {
        *from = fewer_columns[i];
        start_at(*from, lowest);
        code = sqlite3_step(*from);
    }
    if (code == SQLITE_DONE) {
        *from = NULL;
        return WEIR_OK;
    }
    return code == SQLITE_ROW ? WEIR_OK : sqlite_read_error(sqlite, error);
}

/* For when nothing is left at or after `at`: would SQLite give the next row an id behind it? */
static weir_status check_next_id(struct sqlite_reader *sqlite, int64_t at, weir_error *error)
{
    weir_status status =
        sqlite3_step(sqlite->bounds) == SQLITE_ROW ? WEIR_OK : sqlite_read_error(sqlite, error);
    int64_t highest = sqlite3_column_int64(sqlite->bounds, 1);
    int64_t given = sqlite3_column_int64(sqlite->bounds, 2);
    sqlite3_reset(sqlite->bounds);
    if (status != WEIR_OK || MAX(highest, given) >= at) {
        return status;
    }
    char evidence[160];
    snprintf(evidence, sizeof evidence, "its next row will get id %" PRId64 "%s",
             MAX(highest, given) + 1,
             sqlite->autoincrement ? ""
                                   : " (keep its newest row, or declare its id AUTOINCREMENT)");
    return reader_ids_reused(&sqlite->reader, at, evidence, error);
}

/* Where ids can come round again, the last row that was read is read again as a witness. Gives what
 * it would mean if that row had changed, or NULL for no witness. */
static const char *witness_for(const struct sqlite_reader *sqlite, const struct position *position)
{
    uint64_t instance = position->detail[DETAIL_INSTANCE];
    if (!position->detail[DETAIL_BODY_HASH]) {
        return NULL;
    }
    if (sqlite->automatic && !sqlite->autoincrement) {
        return "that row has changed, and the id is not AUTOINCREMENT";
    }
    if (instance && instance != sqlite->reader.instance) {
        return "that row has changed, and this is another file";
    }
    return NULL;
}

static weir_status scan(struct sqlite_reader *sqlite, struct fetch *fetch, weir_error *error)
{
    struct table_reader *reader = &sqlite->reader;
    const struct position *after = &fetch->after;
    const char *witness = witness_for(sqlite, after);
    int64_t lowest = witness || after->at == INT64_MAX ? after->at : after->at + 1;
    sqlite3_stmt *from = NULL;
    bool found = false;
    size_t bytes = 0;
    while (fetch->batch.count < fetch->max_messages && bytes <= fetch->max_bytes) {
        struct row row = {0};
        weir_status status = step(sqlite, lowest, &from, error);
        if (status == WEIR_OK && from) {
            status = sqlite_take_row(sqlite, from, &row, error);
        }
        if (status != WEIR_OK) {
            return status;
        }
        if (!from) {
            break;
        }
        found = true;
        if (row.id > after->at && !reader_add(reader, &row, fetch, &bytes)) {
            return error_no_memory(error);
        }
        if (row.id == after->at && witness &&
            reader_body_hash(reader, &row) != after->detail[DETAIL_BODY_HASH]) {
            reader_warn_of_reuse(reader, after->at, witness);
        }
        if (row.id == INT64_MAX) {
            break;
        }
        lowest = row.id + 1;
    }
    if (!found && sqlite->automatic && after->detail[DETAIL_LINEAGE]) {
        return check_next_id(sqlite, after->at, error);
    }
    return WEIR_OK;
}

/* Reading on from that row finds out whether the ids up to it are being used again. */
static weir_status check_marked(struct sqlite_reader *sqlite, weir_error *error)
{
    struct fetch trial = {.after = sqlite->reader.marked, .max_messages = 1};
    weir_status status = scan(sqlite, &trial, error);
    arena_free(&trial.batch.arena);
    if (status == WEIR_OK) {
        sqlite->reader.marked = (struct position){0};
    }
    return status;
}

weir_status sqlite_begin(struct sqlite_reader *sqlite, weir_error *error)
{
    const char *path = sqlite_path(sqlite->reader.options->settings->source);
    weir_status status = sqlite_check_file(sqlite->connection, path, error);
    if (status != WEIR_OK) {
        return status;
    }
    if (sqlite3_step(sqlite->schema) != SQLITE_ROW) {
        return sqlite_read_error(sqlite, error);
    }
    int64_t version = sqlite3_column_int64(sqlite->schema, 0);
    if (version != sqlite->inspected) {
        status = sqlite->inspect(sqlite, error);
    }
    sqlite->inspected = status == WEIR_OK ? version : -1;
    return status;
}

/* Twice the size, for a database in UTF-16. */
static void limit_values(struct sqlite_reader *sqlite)
{
    if (sqlite3_libversion_number() >= LIMITS_EACH_VALUE) {
        uint64_t limit = 2 * MIN(reader_max_value(sqlite->reader.options), INT_MAX);
        sqlite3_limit(sqlite->connection, SQLITE_LIMIT_LENGTH, (int)MIN(limit, INT_MAX));
    }
}

bool sqlite_may_pass(const struct sqlite_reader *sqlite, weir_status status)
{
    return status == WEIR_NO_MEMORY ||
           sqlite_fault(sqlite3_extended_errcode(sqlite->connection)) == SQL_UNAVAILABLE;
}

static enum outcome sqlite_read(struct table_reader *reader, struct fetch *fetch)
{
    struct sqlite_reader *sqlite = CONTAINER_OF(reader, struct sqlite_reader, reader);
    weir_status status = sqlite_begin(sqlite, &fetch->job.error);
    if (status == WEIR_OK && reader->marked.detail[DETAIL_LINEAGE]) {
        status = check_marked(sqlite, &fetch->job.error);
    }
    if (status == WEIR_OK) {
        status = scan(sqlite, fetch, &fetch->job.error);
    }
    bool passing = sqlite_may_pass(sqlite, status);
    sqlite3_reset(sqlite->rows);
    sqlite3_reset(sqlite->labels);
    sqlite3_reset(sqlite->ids);
    sqlite3_reset(sqlite->schema);
    buffer_free(&sqlite->json);
    if (status == WEIR_OK) {
        return OUTCOME_DONE;
    }
    return passing ? OUTCOME_AGAIN : OUTCOME_FATAL;
}

static weir_status sqlite_measure(struct table_reader *reader, struct bounds *bounds,
                                  weir_error *error)
{
    struct sqlite_reader *sqlite = CONTAINER_OF(reader, struct sqlite_reader, reader);
    weir_status status =
        sqlite3_step(sqlite->bounds) == SQLITE_ROW ? WEIR_OK : sqlite_read_error(sqlite, error);
    if (status == WEIR_OK && sqlite3_column_type(sqlite->bounds, 0) != SQLITE_NULL) {
        int64_t lowest = sqlite3_column_int64(sqlite->bounds, 0);
        bounds->start = reader_start(lowest);
        bounds->end = reader_position(reader, sqlite3_column_int64(sqlite->bounds, 1), 0);
    }
    sqlite3_reset(sqlite->bounds);
    return status;
}

static weir_status sqlite_sample(struct table_reader *reader, int64_t after,
                                 struct row_sample *sample, weir_error *error)
{
    struct sqlite_reader *sqlite = CONTAINER_OF(reader, struct sqlite_reader, reader);
    weir_status status = sqlite_begin(sqlite, error);
    sqlite3_stmt *row = sqlite->sample;
    if (status == WEIR_OK) {
        start_at(row, after);
        status = sqlite3_step(row) == SQLITE_ROW ? WEIR_OK : sqlite_read_error(sqlite, error);
    }
    if (status == WEIR_OK) {
        *sample = (struct row_sample){.count = sqlite3_column_int64(row, 0),
                                      .first = sqlite3_column_int64(row, 1),
                                      .last = sqlite3_column_int64(row, 2),
                                      .top = sqlite3_column_int64(row, 3),
                                      .inserted_at = sqlite3_column_int64(row, 4)};
    }
    sqlite3_reset(row);
    sqlite3_reset(sqlite->schema);
    return status;
}

void sqlite_disconnect(struct sqlite_reader *sqlite)
{
    sqlite3_finalize(sqlite->rows);
    sqlite3_finalize(sqlite->labels);
    sqlite3_finalize(sqlite->ids);
    sqlite3_finalize(sqlite->bounds);
    sqlite3_finalize(sqlite->sample);
    sqlite3_finalize(sqlite->schema);
    sqlite3_close(sqlite->connection);
    buffer_free(&sqlite->json);
    json_parser_free(&sqlite->parser);
}

static void sqlite_close(struct table_reader *reader)
{
    struct sqlite_reader *sqlite = CONTAINER_OF(reader, struct sqlite_reader, reader);
    sqlite_disconnect(sqlite);
    free(sqlite);
}

weir_status sqlite_connect(struct sqlite_reader *sqlite, weir_error *error)
{
    const char *path = sqlite_path(sqlite->reader.options->settings->source);
    sqlite->inspected = -1;
    /* It writes nothing, but a read-only connection could not recover from a writer's crash. */
    weir_status status =
        sqlite_open(&sqlite->connection, path, DATABASE_WRITE, WEIR_SECONDS(5), error);
    if (status == WEIR_OK) {
        limit_values(sqlite);
        status = sqlite_watch_schema(sqlite, error);
    }
    if (status == WEIR_OK) {
        status = sqlite_begin(sqlite, error);
        sqlite3_reset(sqlite->schema);
    }
    return status;
}

weir_status sqlite_reader_open(struct table_reader **reader, struct table_options *options,
                               weir_error *error)
{
    static const struct table_reader_ops ops = {.read = sqlite_read,
                                                .measure = sqlite_measure,
                                                .sample = sqlite_sample,
                                                .close = sqlite_close};
    struct sqlite_reader *sqlite = malloc(sizeof *sqlite);
    if (!sqlite) {
        return error_no_memory(error);
    }
    const char *path = sqlite_path(options->settings->source);
    struct stat file = {0};
    stat(path, &file); /* opening reports any failure */
    *sqlite = (struct sqlite_reader){
        .reader = {.ops = &ops, .options = options, .lineage = LINEAGE, .instance = file.st_ino},
        .inspect = sqlite_inspect};
    weir_status status = sqlite_connect(sqlite, error);
    if (status != WEIR_OK) {
        sqlite_close(&sqlite->reader);
        return status;
    }
    *reader = &sqlite->reader;
    return WEIR_OK;
}
