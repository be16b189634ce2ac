/* What a row of SQLite holds, as a body and as attributes. */
#include <math.h>

#include "base/error.h"
#include "base/text.h"
#include "source/table/sqlite/reader.h"

weir_status sqlite_read_error(struct sqlite_reader *sqlite, weir_error *error)
{
    return sqlite_error(error, sqlite->connection, "cannot read table %s",
                        table_settings(sqlite->reader.options->settings)->table);
}

static bool has_memory(const struct sqlite_reader *sqlite)
{
    return sqlite3_errcode(sqlite->connection) != SQLITE_NOMEM;
}

struct cell sqlite_cell(sqlite3_stmt *rows, int column)
{
    int type = sqlite3_column_type(rows, column);
    if (type == SQLITE_NULL) {
        return (struct cell){0};
    }
    const void *data =
        type == SQLITE_BLOB ? sqlite3_column_blob(rows, column) : sqlite3_column_text(rows, column);
    size_t size = data ? (size_t)sqlite3_column_bytes(rows, column) : 0;
    return (struct cell){.value = {data ? data : "", size},
                         .binary = type == SQLITE_BLOB,
                         .json = type == SQLITE_INTEGER || type == SQLITE_FLOAT};
}

static bool is_declared_json(sqlite3_stmt *rows, int column)
{
    const char *declared = sqlite3_column_decltype(rows, column);
    return declared && after_prefix(declared, "json");
}

static bool holds_json(struct sqlite_reader *sqlite, int column, weir_bytes text)
{
    if (!is_declared_json(sqlite->rows, column)) {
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
    weir_bytes value = sqlite_cell(sqlite->rows, column).value;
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
            size += sqlite_cell(rows, column).value.size;
        }
    }
    return size;
}

static void take_body(struct sqlite_reader *sqlite, struct row *row, int column)
{
    if (!sqlite->whole_row) {
        row->body = sqlite_cell(sqlite->rows, column).value;
        row->size = row->body.size;
        return;
    }
    row->is_whole = true;
    row->size = size_of_values(sqlite->rows, column);
    if (row->size <= sqlite->reader.options->max_body) {
        row->body = write_row(sqlite, column);
        row->size = row->body.size;
    }
}

weir_status sqlite_take_row(struct sqlite_reader *sqlite, sqlite3_stmt *from, struct row *row,
                            weir_error *error)
{
    const struct table_options *options = sqlite->reader.options;
    if (sqlite3_column_type(from, 0) != SQLITE_INTEGER) {
        return error_set(error, WEIR_INVALID,
                         "table %s has a row whose id, \"%.*s\", is not an integer: mend that row",
                         table_settings(options->settings)->table,
                         BYTES_ARG(sqlite_cell(from, 0).value));
    }
    row->id = sqlite3_column_int64(from, 0);
    int column = 1;
    row->selected = from != sqlite->ids ? options->cells : NULL;
    for (size_t i = 0; row->selected && i < options->selected_count; i++, column++) {
        struct cell *cell = &options->cells[i];
        *cell = sqlite_cell(from, column);
        if (options->selected[i].is_in_template && !cell->binary &&
            is_declared_json(from, column)) {
            cell->json = true;
        }
    }
    if (from == sqlite->rows) {
        take_body(sqlite, row, column);
    } else {
        row->defect = "one of its values is larger than max-message-size";
    }
    return has_memory(sqlite) && !sqlite->json.failed ? WEIR_OK : error_no_memory(error);
}
