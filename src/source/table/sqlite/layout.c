/* What SQLite's schema says of the table, and the statements that read it. */
#include <stdarg.h>

#include "base/error.h"
#include "source/table/sqlite/reader.h"

weir_status sqlite_prepare(struct sqlite_reader *sqlite, sqlite3_stmt **statement,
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
    return code == SQLITE_OK ? WEIR_OK : sqlite_read_error(sqlite, error);
}

weir_status sqlite_find_column(struct sqlite_reader *sqlite, const char *option,
                               const struct name *name, struct sqlite_column *column,
                               weir_error *error)
{
    const struct table_options *options = sqlite->reader.options;
    int code = sqlite3_table_column_metadata(sqlite->connection, options->table.schema.typed,
                                             options->table.table.typed, name ? name->typed : NULL,
                                             &column->type, NULL, NULL, &column->primary,
                                             &column->autoincrement);
    if (code != SQLITE_ERROR) {
        return code == SQLITE_OK ? WEIR_OK : sqlite_read_error(sqlite, error);
    }
    if (name) {
        return reader_no_column(options, option, name, error);
    }
    return error_set(error, WEIR_NOT_FOUND, "%s has no table %s: name one of its tables in table",
                     options->settings->source, table_settings(options->settings)->table);
}

static weir_status inspect_id(struct sqlite_reader *sqlite, weir_error *error)
{
    const struct table_options *options = sqlite->reader.options;
    struct sqlite_column id;
    weir_status status = sqlite_find_column(sqlite, "id-column", &options->id, &id, error);
    if (status != WEIR_OK) {
        return status;
    }
    bool integer = id.type && sqlite3_strlike("%INT%", id.type, 0) == 0;
    sqlite3_stmt *indexes = NULL;
    status =
        sqlite_prepare(sqlite, &indexes, error,
                       "SELECT max(origin = 'pk'), max(\"unique\" AND NOT partial AND"
                       " (SELECT min(name IS %Q COLLATE NOCASE) FROM pragma_index_info(list.name)))"
                       " FROM pragma_index_list(%Q) AS list",
                       options->id.typed, options->table.table.typed);
    if (status == WEIR_OK && sqlite3_step(indexes) != SQLITE_ROW) {
        status = sqlite_read_error(sqlite, error);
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
                               options->id.typed, table_settings(options->settings)->table);
        }
    }
    sqlite3_finalize(indexes);
    return status;
}

static void find_trace_columns(struct sqlite_reader *sqlite)
{
    struct table_options *options = sqlite->reader.options;
    options->selected_count = options->named_count;
    for (enum trace_field field = 0; field < TRACE_FIELD_COUNT; field++) {
        struct name name = {.typed = trace_names[field].column};
        if (sqlite_find_column(sqlite, "table", &name, &(struct sqlite_column){0}, NULL) ==
            WEIR_OK) {
            reader_select_trace_column(options, field);
        }
    }
}

weir_status sqlite_list_selected(struct sqlite_reader *sqlite, struct buffer *list,
                                 weir_error *error)
{
    find_trace_columns(sqlite);
    const struct table_options *options = sqlite->reader.options;
    for (size_t i = 0; i < options->selected_count; i++) {
        const struct selected *selected = &options->selected[i];
        weir_status status = sqlite_find_column(sqlite, selected->option, &selected->column,
                                                &(struct sqlite_column){0}, error);
        if (status != WEIR_OK) {
            return status;
        }
        buffer_add_text(list, ", t.");
        sql_quote(list, bytes_of(selected->column.typed));
    }
    return WEIR_OK;
}

weir_status sqlite_list_body(struct sqlite_reader *sqlite, struct buffer *list, weir_error *error)
{
    const struct table_options *options = sqlite->reader.options;
    weir_status status = sqlite_find_column(sqlite, "body-column", &options->body,
                                            &(struct sqlite_column){0}, error);
    sqlite->whole_row = status == WEIR_NOT_FOUND && !table_settings(options->settings)->body_column;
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
    return sqlite_prepare(sqlite, statement, error,
                          "SELECT t.\"%w\"%s FROM \"%w\" AS t WHERE t.\"%w\" >= ?1 ORDER BY 1", id,
                          buffer_bytes(columns).data, sqlite->reader.options->table.table.typed,
                          id);
}

/* A row is dated by the first column whose default is the time, as text or as seconds. */
weir_status sqlite_find_time(struct sqlite_reader *sqlite, struct buffer *seconds,
                             weir_error *error)
{
    sqlite3_stmt *column = NULL;
    weir_status status = sqlite_prepare(
        sqlite, &column, error,
        "SELECT printf(iif(seconds, 't.\"%%w\"', 'strftime(''%%%%s'', t.\"%%w\")'), name)"
        " FROM (SELECT *, lower(dflt_value) = 'unixepoch()' AS seconds"
        "  FROM pragma_table_info(%Q)) WHERE seconds"
        " OR lower(dflt_value) IN ('current_timestamp', 'datetime(''now'')') ORDER BY cid",
        sqlite->reader.options->table.table.typed);
    bool found = status == WEIR_OK && sqlite3_step(column) == SQLITE_ROW;
    const char *text = found ? (const char *)sqlite3_column_text(column, 0) : NULL;
    buffer_add_text(seconds, text ? text : "NULL");
    sqlite3_finalize(column);
    return seconds->failed ? error_no_memory(error) : status;
}

static weir_status prepare_sample(struct sqlite_reader *sqlite, weir_error *error)
{
    const char *table = sqlite->reader.options->table.table.typed;
    const char *id = sqlite->reader.options->id.typed;
    struct buffer seconds = {0};
    weir_status status = sqlite_find_time(sqlite, &seconds, error);
    if (status == WEIR_OK) {
        status = sqlite_prepare(
            sqlite, &sqlite->sample, error,
            "SELECT r.*, (SELECT max(t.\"%w\") FROM \"%w\" AS t),"
            " (SELECT %s * 1000 FROM \"%w\" AS t WHERE t.\"%w\" = r.first)"
            " FROM (SELECT count(*), min(id) AS first, max(id) FROM (SELECT t.\"%w\""
            "  AS id FROM \"%w\" AS t WHERE t.\"%w\" > ?1 ORDER BY 1 LIMIT %d)) AS r",
            id, table, seconds.data, table, id, id, table, id, MAX_COUNTED_ROWS);
    }
    buffer_free(&seconds);
    return status;
}

weir_status sqlite_inspect(struct sqlite_reader *sqlite, weir_error *error)
{
    const char *table = sqlite->reader.options->table.table.typed;
    const char *id = sqlite->reader.options->id.typed;
    struct buffer columns = {0};
    weir_status status = sqlite_find_column(sqlite, NULL, NULL, &(struct sqlite_column){0}, error);
    if (status == WEIR_OK) {
        status = inspect_id(sqlite, error);
    }
    if (status == WEIR_OK) {
        status = prepare_rows(sqlite, &sqlite->ids, &columns, error);
    }
    if (status == WEIR_OK) {
        status = sqlite_list_selected(sqlite, &columns, error);
    }
    if (status == WEIR_OK) {
        status = prepare_rows(sqlite, &sqlite->labels, &columns, error);
    }
    if (status == WEIR_OK) {
        status = sqlite_list_body(sqlite, &columns, error);
    }
    if (status == WEIR_OK) {
        status = prepare_rows(sqlite, &sqlite->rows, &columns, error);
    }
    if (status == WEIR_OK) {
        status = sqlite_prepare(
            sqlite, &sqlite->bounds, error,
            "SELECT (SELECT min(t.\"%w\") FROM \"%w\" AS t),"
            " (SELECT max(t.\"%w\") FROM \"%w\" AS t),"
            " (SELECT seq FROM %s WHERE name = %Q COLLATE NOCASE)",
            id, table, id, table,
            sqlite->autoincrement ? "sqlite_sequence" : "(SELECT 0 seq, '' name)", table);
    }
    buffer_free(&columns);
    return status == WEIR_OK ? prepare_sample(sqlite, error) : status;
}

weir_status sqlite_watch_schema(struct sqlite_reader *sqlite, weir_error *error)
{
    /* Reading sqlite_master makes the connection load a schema that has changed. */
    return sqlite_prepare(sqlite, &sqlite->schema, error,
                          "SELECT schema_version, (SELECT 1 FROM sqlite_master)"
                          " FROM pragma_schema_version");
}
