/* Reads a table of SQLite. It has one writer, so rows commit in the order of their ids, and a hole
 * is never filled. Each read is one transaction, and holds no lock after it. */
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "client/sql/sqlite.h"
#include "source/table/reader.h"

#define LINEAGE 1 /* SQLite keeps nothing that tells a restored table from its original */
/* Before this version, a limit on length is one on the whole row, unread columns included. */
#define LIMITS_EACH_VALUE 3040000

struct sqlite_reader {
    struct reader reader;
    sqlite3 *connection;
    sqlite3_stmt *rows; /* from id ?1 on: the id, the selected columns, the body or every column */
    sqlite3_stmt *labels; /* the same without the body */
    sqlite3_stmt *ids;    /* and without the selected columns */
    sqlite3_stmt *bounds; /* the lowest id, the highest, and the highest that AUTOINCREMENT gave */
    sqlite3_stmt *schema; /* a number that changes with the schema */
    int64_t inspected;    /* that number, when the other statements were written; or -1 */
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

/* The least that the row's JSON could take. */
static uint64_t size_of_values(sqlite3_stmt *rows, int first)
{
    uint64_t size = 0;
    for (int column = first; column < sqlite3_column_count(rows); column++) {
        int type = sqlite3_column_type(rows, column);
        if (type == SQLITE_TEXT || type == SQLITE_BLOB) {
            size += cell_of(rows, column).value.size;
        }
    }
    return size;
}

static void take_body(struct sqlite_reader *sqlite, struct row *row, int column)
{
    if (!sqlite->whole_row) {
        row->body = cell_of(sqlite->rows, column).value;
        row->size = row->body.size;
        return;
    }
    row->size = size_of_values(sqlite->rows, column);
    if (row->size <= sqlite->reader.options->settings->max_message_size) {
        row->body = write_row(sqlite, column);
        row->size = row->body.size;
    }
}

/* `from` is one of the three statements for rows. */
static weir_status take_row(struct sqlite_reader *sqlite, sqlite3_stmt *from, struct row *row,
                            weir_error *error)
{
    const struct table_options *options = sqlite->reader.options;
    if (sqlite3_column_type(from, 0) != SQLITE_INTEGER) {
        return error_set(error, WEIR_INVALID,
                         "table %s has a row whose id, \"%.*s\", is not an integer: mend that row",
                         options->settings->table, BYTES_ARG(cell_of(from, 0).value));
    }
    row->id = sqlite3_column_int64(from, 0);
    int column = 1;
    for (size_t i = 0; from != sqlite->ids && i < options->selected_count; i++) {
        row->selected[i] = cell_of(from, column++);
    }
    if (from == sqlite->rows) {
        take_body(sqlite, row, column);
    } else {
        row->defect = "one of its values is larger than max-message-size";
    }
    return has_memory(sqlite) && !sqlite->json.failed ? WEIR_OK : error_no_memory(error);
}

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
    return code == SQLITE_ROW ? WEIR_OK : fail(sqlite, error);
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

/* Where ids can come round again, the last row that was read is read again as a witness. Gives what
 * it would mean if that row had changed, or NULL for no witness. */
static const char *witness_for(const struct sqlite_reader *sqlite, const struct position *position)
{
    uint64_t instance = position->detail[DETAIL_INSTANCE];
    if (!position->detail[DETAIL_PRINT]) {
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
    struct reader *reader = &sqlite->reader;
    const struct position *after = &fetch->after;
    const char *witness = witness_for(sqlite, after);
    int64_t lowest = witness || after->at == INT64_MAX ? after->at : after->at + 1;
    sqlite3_stmt *from = NULL;
    bool found = false;
    size_t bytes = 0;
    while (fetch->parcel.count < fetch->most && bytes <= fetch->most_bytes) {
        struct row row = {0};
        weir_status status = step(sqlite, lowest, &from, error);
        if (status == WEIR_OK && from) {
            status = take_row(sqlite, from, &row, error);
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
            reader_print(reader, &row) != after->detail[DETAIL_PRINT]) {
            reader_suspect(reader, after->at, witness);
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

static weir_status inspect(struct sqlite_reader *sqlite, weir_error *error);

/* Leaves the schema's statement active, which keeps a read transaction open until it is reset. */
static weir_status begin(struct sqlite_reader *sqlite, weir_error *error)
{
    const char *path = sqlite_path(sqlite->reader.options->settings->source);
    weir_status status = sqlite_check_file(sqlite->connection, path, error);
    if (status != WEIR_OK) {
        return status;
    }
    if (sqlite3_step(sqlite->schema) != SQLITE_ROW) {
        return fail(sqlite, error);
    }
    int64_t version = sqlite3_column_int64(sqlite->schema, 0);
    if (version != sqlite->inspected) {
        status = inspect(sqlite, error);
    }
    sqlite->inspected = status == WEIR_OK ? version : -1;
    return status;
}

/* Twice the size, for a database in UTF-16. */
static void limit_values(struct sqlite_reader *sqlite)
{
    if (sqlite3_libversion_number() >= LIMITS_EACH_VALUE) {
        uint64_t limit = 2 * reader_max_value(sqlite->reader.options);
        sqlite3_limit(sqlite->connection, SQLITE_LIMIT_LENGTH, (int)MIN(limit, INT_MAX));
    }
}

static enum outcome sqlite_read(struct reader *reader, struct fetch *fetch)
{
    struct sqlite_reader *sqlite = CONTAINER_OF(reader, struct sqlite_reader, reader);
    weir_status status = begin(sqlite, &fetch->job.error);
    if (status == WEIR_OK) {
        status = scan(sqlite, fetch, &fetch->job.error);
    }
    bool passing = status == WEIR_NO_MEMORY ||
                   sqlite_fault(sqlite3_extended_errcode(sqlite->connection)) == SQL_UNAVAILABLE;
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

static weir_status sqlite_measure(struct reader *reader, struct bounds *bounds, weir_error *error)
{
    struct sqlite_reader *sqlite = CONTAINER_OF(reader, struct sqlite_reader, reader);
    weir_status status = sqlite3_step(sqlite->bounds) == SQLITE_ROW ? WEIR_OK : fail(sqlite, error);
    if (status == WEIR_OK && sqlite3_column_type(sqlite->bounds, 0) != SQLITE_NULL) {
        int64_t lowest = sqlite3_column_int64(sqlite->bounds, 0);
        bounds->start.at = MIN(lowest - (lowest > INT64_MIN), 0);
        bounds->end = reader_position(reader, sqlite3_column_int64(sqlite->bounds, 1), 0);
    }
    sqlite3_reset(sqlite->bounds);
    return status;
}

static void sqlite_close(struct reader *reader)
{
    struct sqlite_reader *sqlite = CONTAINER_OF(reader, struct sqlite_reader, reader);
    sqlite3_finalize(sqlite->rows);
    sqlite3_finalize(sqlite->labels);
    sqlite3_finalize(sqlite->ids);
    sqlite3_finalize(sqlite->bounds);
    sqlite3_finalize(sqlite->schema);
    sqlite3_close(sqlite->connection);
    buffer_free(&sqlite->json);
    json_parser_free(&sqlite->parser);
    free(sqlite);
}

/* Replaces the statement. Takes SQLite's own formats: %w for a name between double quotes, %Q for a
 * string. */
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
    sqlite3_finalize(*statement);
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

static weir_status list_selected(struct sqlite_reader *sqlite, struct buffer *list,
                                 weir_error *error)
{
    const struct table_options *options = sqlite->reader.options;
    for (size_t i = 0; i < options->selected_count; i++) {
        const struct selected *selected = &options->selected[i];
        weir_status status =
            find_column(sqlite, selected->option, &selected->column, &(struct column){0}, error);
        if (status != WEIR_OK) {
            return status;
        }
        buffer_add_text(list, ", t.");
        sql_quote(list, bytes_of(selected->column.typed));
    }
    return WEIR_OK;
}

static weir_status list_body(struct sqlite_reader *sqlite, struct buffer *list, weir_error *error)
{
    const struct table_options *options = sqlite->reader.options;
    weir_status status =
        find_column(sqlite, "body-column", &options->body, &(struct column){0}, error);
    sqlite->whole_row = status == WEIR_NOT_FOUND && !options->settings->body_column;
    if (sqlite->whole_row) {
        buffer_add_text(list, ", t.*");
        return WEIR_OK;
    }
    buffer_add_text(list, ", t.");
    sql_quote(list, bytes_of(options->body.typed));
    return status;
}

/* `columns` follow the id, each with a comma before it. */
static weir_status prepare_rows(struct sqlite_reader *sqlite, sqlite3_stmt **statement,
                                const struct buffer *columns, weir_error *error)
{
    const char *id = sqlite->reader.options->id.typed;
    if (columns->failed) {
        return error_no_memory(error);
    }
    return prepare(sqlite, statement, error,
                   "SELECT t.\"%w\"%s FROM \"%w\" AS t WHERE t.\"%w\" >= ?1 ORDER BY 1", id,
                   buffer_bytes(columns).data, sqlite->reader.options->table.table.typed, id);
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
        status = prepare_rows(sqlite, &sqlite->ids, &columns, error);
    }
    if (status == WEIR_OK) {
        status = list_selected(sqlite, &columns, error);
    }
    if (status == WEIR_OK) {
        status = prepare_rows(sqlite, &sqlite->labels, &columns, error);
    }
    if (status == WEIR_OK) {
        status = list_body(sqlite, &columns, error);
    }
    if (status == WEIR_OK) {
        status = prepare_rows(sqlite, &sqlite->rows, &columns, error);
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
    const char *path = sqlite_path(options->settings->source);
    struct stat file = {0};
    stat(path, &file); /* opening reports any failure */
    *sqlite = (struct sqlite_reader){
        .reader = {.ops = &ops, .options = options, .lineage = LINEAGE, .instance = file.st_ino},
        .inspected = -1};
    /* It writes nothing, but a read-only connection could not recover from a writer's crash. */
    weir_status status =
        sqlite_open(&sqlite->connection, path, DATABASE_WRITE, WEIR_SECONDS(5), error);
    if (status == WEIR_OK) {
        limit_values(sqlite);
        /* Reading sqlite_master makes the connection load a schema that has changed. */
        status = prepare(sqlite, &sqlite->schema, error,
                         "SELECT schema_version, (SELECT 1 FROM sqlite_master)"
                         " FROM pragma_schema_version");
    }
    if (status == WEIR_OK) {
        status = begin(sqlite, error);
        sqlite3_reset(sqlite->schema);
    }
    if (status != WEIR_OK) {
        sqlite_close(&sqlite->reader);
        return status;
    }
    *reader = &sqlite->reader;
    return WEIR_OK;
}
