/* Reads a table of SQLite. It has one writer, so rows commit in the order of their ids, and a hole
 * is never filled. Each read is one statement, and holds no lock after it. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "client/sqlite.h"
#include "source/table/reader.h"

#define LINEAGE 1 /* SQLite keeps nothing that tells a restored table from its original */

struct sqlite_reader {
    struct reader reader;
    sqlite3 *connection;
    sqlite3_stmt *rows; /* from id ?1 on: the id, the selected columns, the body or every column */
    sqlite3_stmt *bounds; /* the lowest id, the highest, and the highest that AUTOINCREMENT gave */
    bool whole_row;
    bool automatic;     /* SQLite chooses the ids */
    bool autoincrement; /* and never the same one twice */
    struct buffer json;
    struct json_parser parser;
};

static weir_status fail(struct sqlite_reader *sqlite, weir_error *error)
{
    return sqlite_error(error, sqlite->connection, "cannot read table %s",
                        sqlite->reader.options->settings->table);
}

static bool has_memory(const struct sqlite_reader *sqlite)
{
    return sqlite3_errcode(sqlite->connection) != SQLITE_NOMEM;
}

static struct cell cell_of(sqlite3_stmt *rows, int column)
{
    int type = sqlite3_column_type(rows, column);
    if (type == SQLITE_NULL) {
        return (struct cell){0};
    }
    const void *data =
        type == SQLITE_BLOB ? sqlite3_column_blob(rows, column) : sqlite3_column_text(rows, column);
    size_t size = data ? (size_t)sqlite3_column_bytes(rows, column) : 0;
    return (struct cell){{data ? data : "", size}, type == SQLITE_BLOB};
}

static bool holds_json(struct sqlite_reader *sqlite, int column, weir_bytes text)
{
    const char *declared = sqlite3_column_decltype(sqlite->rows, column);
    if (!declared || !after_prefix(declared, "json")) {
        return false;
    }
    json *root;
    weir_status status = json_parse_strictly(&sqlite->parser, text, &root, NULL);
    json_parser_clear(&sqlite->parser);
    sqlite->json.failed |= status == WEIR_NO_MEMORY;
    return status == WEIR_OK;
}

/* As PostgreSQL's row_to_json writes the like. */
static void write_value(struct sqlite_reader *sqlite, int column)
{
    struct buffer *out = &sqlite->json;
    int type = sqlite3_column_type(sqlite->rows, column);
    bool number = type == SQLITE_INTEGER ||
                  (type == SQLITE_FLOAT && isfinite(sqlite3_column_double(sqlite->rows, column)));
    weir_bytes value = cell_of(sqlite->rows, column).value;
    if (type == SQLITE_NULL) {
        buffer_add_text(out, "null");
    } else if (type == SQLITE_BLOB) {
        buffer_add_text(out, "\"\\\\x");
        char *digits = buffer_reserve(out, 2 * value.size);
        if (digits) {
            text_hex(digits, (const unsigned char *)value.data, value.size);
            buffer_advance(out, 2 * value.size);
        }
        buffer_add_char(out, '"');
    } else if (number || holds_json(sqlite, column, value)) {
        buffer_add(out, value);
    } else {
        json_write_string(out, value);
    }
}

static weir_bytes write_row(struct sqlite_reader *sqlite, int first)
{
    struct buffer *out = &sqlite->json;
    buffer_clear(out);
    for (int column = first; column < sqlite3_column_count(sqlite->rows); column++) {
        buffer_add_char(out, column == first ? '{' : ',');
        json_write_string(out, bytes_of(sqlite3_column_name(sqlite->rows, column)));
        buffer_add_char(out, ':');
        write_value(sqlite, column);
    }
    buffer_add_char(out, '}');
    return buffer_bytes(out);
}

static weir_status take_row(struct sqlite_reader *sqlite, struct row *row, weir_error *error)
{
    const struct table_options *options = sqlite->reader.options;
    if (sqlite3_column_type(sqlite->rows, 0) != SQLITE_INTEGER) {
        return error_set(error, WEIR_INVALID,
                         "table %s has a row whose id, \"%.*s\", is not an integer: mend that row",
                         options->settings->table, BYTES_ARG(cell_of(sqlite->rows, 0).value));
    }
    row->id = sqlite3_column_int64(sqlite->rows, 0);
    int column = 1;
    for (size_t i = 0; i < options->selected_count; i++) {
        row->selected[i] = cell_of(sqlite->rows, column++);
    }
    row->body = sqlite->whole_row ? write_row(sqlite, column) : cell_of(sqlite->rows, column).value;
    row->size = row->body.size;
    return has_memory(sqlite) && !sqlite->json.failed ? WEIR_OK : error_no_memory(error);
}

/* For when nothing is left at or after `at`: would SQLite give the next row an id behind it? */
static weir_status check_next_id(struct sqlite_reader *sqlite, int64_t at, weir_error *error)
{
    weir_status status = sqlite3_step(sqlite->bounds) == SQLITE_ROW ? WEIR_OK : fail(sqlite, error);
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
    return reader_reissued(&sqlite->reader, at, evidence, error);
}

static weir_status scan(struct sqlite_reader *sqlite, struct fetch *fetch, weir_error *error)
{
    struct reader *reader = &sqlite->reader;
    const struct position *after = &fetch->after;
    bool checked = sqlite->automatic && after->detail[DETAIL_LINEAGE];
    /* Where ids can come round again, the last row that was read is read again as a witness. */
    bool witness = checked && !sqlite->autoincrement && after->detail[DETAIL_PRINT];
    sqlite3_bind_int64(sqlite->rows, 1, after->at + (!witness && after->at < INT64_MAX));
    bool found = false;
    size_t bytes = 0;
    while (fetch->parcel.count < fetch->most && bytes <= fetch->most_bytes) {
        int code = sqlite3_step(sqlite->rows);
        if (code == SQLITE_DONE) {
            break;
        }
        struct row row = {0};
        weir_status status =
            code == SQLITE_ROW ? take_row(sqlite, &row, error) : fail(sqlite, error);
        if (status != WEIR_OK) {
            return status;
        }
        found = true;
        if (row.id > after->at) {
            if (!reader_add(reader, &row, LINEAGE, fetch, &bytes)) {
                return error_no_memory(error);
            }
        } else if (witness && reader_print(reader, &row) != after->detail[DETAIL_PRINT]) {
            reader_suspect(reader, after->at,
                           "that row has changed, and the id is not AUTOINCREMENT");
        }
    }
    return checked && !found ? check_next_id(sqlite, after->at, error) : WEIR_OK;
}

static enum outcome sqlite_read(struct reader *reader, struct fetch *fetch)
{
    struct sqlite_reader *sqlite = CONTAINER_OF(reader, struct sqlite_reader, reader);
    weir_status status = scan(sqlite, fetch, &fetch->job.error);
    bool passing = status == WEIR_NO_MEMORY ||
                   sqlite_fault(sqlite3_extended_errcode(sqlite->connection)) == SQL_UNAVAILABLE;
    sqlite3_reset(sqlite->rows);
    buffer_free(&sqlite->json);
    return status == WEIR_OK ? OUTCOME_DONE : passing ? OUTCOME_AGAIN : OUTCOME_FATAL;
}

static weir_status sqlite_measure(struct reader *reader, struct bounds *bounds, weir_error *error)
{
    struct sqlite_reader *sqlite = CONTAINER_OF(reader, struct sqlite_reader, reader);
    weir_status status = sqlite3_step(sqlite->bounds) == SQLITE_ROW ? WEIR_OK : fail(sqlite, error);
    if (status == WEIR_OK && sqlite3_column_type(sqlite->bounds, 0) != SQLITE_NULL) {
        int64_t lowest = sqlite3_column_int64(sqlite->bounds, 0);
        bounds->start.at = MIN(lowest - (lowest > INT64_MIN), 0);
        bounds->end = (struct position){sqlite3_column_int64(sqlite->bounds, 1),
                                        {[DETAIL_LINEAGE] = LINEAGE}};
    }
    sqlite3_reset(sqlite->bounds);
    return status;
}

static void sqlite_close(struct reader *reader)
{
    struct sqlite_reader *sqlite = CONTAINER_OF(reader, struct sqlite_reader, reader);
    sqlite3_finalize(sqlite->rows);
    sqlite3_finalize(sqlite->bounds);
    sqlite3_close(sqlite->connection);
    buffer_free(&sqlite->json);
    json_parser_free(&sqlite->parser);
    free(sqlite);
}

/* Takes SQLite's own formats: %w for a name between double quotes, %Q for a string. */
static weir_status prepare(struct sqlite_reader *sqlite, sqlite3_stmt **statement,
                           weir_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = sqlite3_vmprintf(format, arguments);
    va_end(arguments);
    if (!text) {
        return error_no_memory(error);
    }
    int code = sqlite3_prepare_v2(sqlite->connection, text, -1, statement, NULL);
    sqlite3_free(text);
    return code == SQLITE_OK ? WEIR_OK : fail(sqlite, error);
}

struct column {
    const char *type;
    int primary, autoincrement;
};

/* With no name, looks for the table. */
static weir_status find_column(struct sqlite_reader *sqlite, const char *option,
                               const struct name *name, struct column *column, weir_error *error)
{
    const struct table_options *options = sqlite->reader.options;
    int code = sqlite3_table_column_metadata(sqlite->connection, options->table.schema.typed,
                                             options->table.table.typed, name ? name->typed : NULL,
                                             &column->type, NULL, NULL, &column->primary,
                                             &column->autoincrement);
    if (code != SQLITE_ERROR) {
        return code == SQLITE_OK ? WEIR_OK : fail(sqlite, error);
    }
    if (name) {
        return reader_no_column(options, option, name, error);
    }
    return error_set(error, WEIR_NOT_FOUND, "%s has no table %s: name one of its tables in table",
                     options->settings->source, options->settings->table);
}

static weir_status inspect_id(struct sqlite_reader *sqlite, weir_error *error)
{
    const struct table_options *options = sqlite->reader.options;
    struct column id;
    weir_status status = find_column(sqlite, "id-column", &options->id, &id, error);
    if (status != WEIR_OK) {
        return status;
    }
    bool integer = id.type && sqlite3_strlike("%INT%", id.type, 0) == 0;
    sqlite3_stmt *indexes = NULL;
    status = prepare(sqlite, &indexes, error,
                     "SELECT max(origin = 'pk'), max(\"unique\" AND NOT partial AND"
                     " (SELECT min(name IS %Q COLLATE NOCASE) FROM pragma_index_info(list.name)))"
                     " FROM pragma_index_list(%Q) AS list",
                     options->id.typed, options->table.table.typed);
    if (status == WEIR_OK && sqlite3_step(indexes) != SQLITE_ROW) {
        status = fail(sqlite, error);
    }
    if (status == WEIR_OK) {
        /* A primary key that needs no index is the rowid. */
        bool is_rowid = sqlite3_stricmp(options->id.typed, "rowid") == 0;
        sqlite->automatic = id.primary && (is_rowid || !sqlite3_column_int(indexes, 0));
        sqlite->autoincrement = id.autoincrement;
        if (!integer || !(sqlite->automatic || sqlite3_column_int(indexes, 1))) {
            status = error_set(error, WEIR_INVALID,
                               "column \"%s\" of table %s is not a unique integer: name one that "
                               "rises with each row in id-column, such as rowid",
                               options->id.typed, options->settings->table);
        }
    }
    sqlite3_finalize(indexes);
    return status;
}

/* Writes each column that follows the id, with a comma before it. */
static weir_status list_columns(struct sqlite_reader *sqlite, struct buffer *list,
                                weir_error *error)
{
    const struct table_options *options = sqlite->reader.options;
    struct column column;
    for (size_t i = 0; i < options->selected_count; i++) {
        const struct selected *selected = &options->selected[i];
        weir_status status =
            find_column(sqlite, selected->option, &selected->column, &column, error);
        if (status != WEIR_OK) {
            return status;
        }
        buffer_add_text(list, ", t.");
        sql_quote(list, bytes_of(selected->column.typed));
    }
    weir_status status = find_column(sqlite, "body-column", &options->body, &column, error);
    sqlite->whole_row = status == WEIR_NOT_FOUND && !options->settings->body_column;
    if (sqlite->whole_row) {
        buffer_add_text(list, ", t.*");
    } else if (status == WEIR_OK) {
        buffer_add_text(list, ", t.");
        sql_quote(list, bytes_of(options->body.typed));
    } else {
        return status;
    }
    return list->failed ? error_no_memory(error) : WEIR_OK;
}

static weir_status inspect(struct sqlite_reader *sqlite, weir_error *error)
{
    const char *table = sqlite->reader.options->table.table.typed;
    const char *id = sqlite->reader.options->id.typed;
    struct buffer columns = {0};
    weir_status status = find_column(sqlite, NULL, NULL, &(struct column){0}, error);
    if (status == WEIR_OK) {
        status = inspect_id(sqlite, error);
    }
    if (status == WEIR_OK) {
        status = list_columns(sqlite, &columns, error);
    }
    if (status == WEIR_OK) {
        status = prepare(sqlite, &sqlite->rows, error,
                         "SELECT t.\"%w\"%s FROM \"%w\" AS t WHERE t.\"%w\" >= ?1 ORDER BY 1", id,
                         columns.data, table, id);
    }
    if (status == WEIR_OK) {
        status =
            prepare(sqlite, &sqlite->bounds, error,
                    "SELECT (SELECT min(t.\"%w\") FROM \"%w\" AS t),"
                    " (SELECT max(t.\"%w\") FROM \"%w\" AS t),"
                    " (SELECT seq FROM %s WHERE name = %Q COLLATE NOCASE)",
                    id, table, id, table,
                    sqlite->autoincrement ? "sqlite_sequence" : "(SELECT 0 seq, '' name)", table);
    }
    buffer_free(&columns);
    return status;
}

weir_status sqlite_reader_open(struct reader **reader, const struct table_options *options,
                               weir_error *error)
{
    static const struct reader_ops ops = {
        .read = sqlite_read, .measure = sqlite_measure, .close = sqlite_close};
    struct sqlite_reader *sqlite = malloc(sizeof *sqlite);
    if (!sqlite) {
        return error_no_memory(error);
    }
    *sqlite = (struct sqlite_reader){.reader = {.ops = &ops, .options = options}};
    /* It writes nothing, but a read-only connection could not recover from a writer's crash. */
    weir_status status = sqlite_open(&sqlite->connection, sqlite_path(options->settings->source),
                                     DATABASE_WRITE, WEIR_SECONDS(5), error);
    if (status == WEIR_OK) {
        status = inspect(sqlite, error);
    }
    if (status != WEIR_OK) {
        sqlite_close(&sqlite->reader);
        return status;
    }
    *reader = &sqlite->reader;
    return WEIR_OK;
}
