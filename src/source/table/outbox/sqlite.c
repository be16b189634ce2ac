/* Lists, loads and deletes the rows of an outbox in SQLite. */
#include "source/table/outbox/sqlite.h"

#include <stdlib.h>

#include "base/error.h"
#include "client/sql/database.h"
#include "source/table/outbox/sqlite_locator.h"

static struct sqlite_outbox *self_of(const struct outbox_table *table)
{
    return CONTAINER_OF(table, struct sqlite_outbox, table);
}

/* Ends the read transaction. */
static enum outcome end(struct sqlite_outbox *self, weir_status status)
{
    enum outcome failure = sqlite_may_pass(&self->sqlite, status) ? OUTCOME_AGAIN : OUTCOME_FATAL;
    sqlite3_stmt *const statements[] = {self->list, self->whole, self->sqlite.rows,
                                        self->sqlite.sample, self->sqlite.schema};
    for (size_t i = 0; i < COUNT_OF(statements); i++) {
        sqlite3_reset(statements[i]);
    }
    buffer_free(&self->sqlite.json);
    return status == WEIR_OK ? OUTCOME_DONE : failure;
}

static weir_status step(struct sqlite_outbox *self, sqlite3_stmt *statement, bool *found,
                        weir_error *error)
{
    int code = sqlite3_step(statement);
    *found = code == SQLITE_ROW;
    return *found || code == SQLITE_DONE ? WEIR_OK : sqlite_read_error(&self->sqlite, error);
}

static weir_status read_row(struct sqlite_outbox *self, weir_bytes locator, struct row *row,
                            bool *found, weir_error *error)
{
    locator_bind(locator, self->sqlite.rows);
    weir_status status = step(self, self->sqlite.rows, found, error);
    return *found ? sqlite_take_row(&self->sqlite, self->sqlite.rows, row, error) : status;
}

static weir_status take_listed(struct sqlite_outbox *self, struct list_request *request, bool *more,
                               weir_error *error)
{
    buffer_clear(&self->text);
    for (int i = 0; i < self->key_count; i++) {
        if (sqlite3_column_type(self->list, i) == SQLITE_NULL) {
            return error_set(error, WEIR_INVALID,
                             "table %s has a row whose primary key is NULL: mend that row",
                             table_settings(self->sqlite.reader.options->settings)->table);
        }
        locator_add(&self->text, self->list, i);
    }
    weir_bytes locator = buffer_bytes(&self->text);
    weir_status status = self->text.failed ? error_no_memory(error) : WEIR_OK;
    struct row row = {0};
    if (status == WEIR_OK && request->part == KEY_PART_BODY) {
        status = read_row(self, locator, &row, more, error);
    }
    weir_bytes key_part =
        request->part == KEY_PART_COLUMN
            ? sqlite_cell(self->list, self->key_count + (int)request->column).value
            : row.body;
    *more = status == WEIR_OK && request->take(request, locator, key_part);
    return status;
}

static enum outcome sqlite_list(struct outbox_table *table, struct list_request *request,
                                weir_error *error)
{
    struct sqlite_outbox *self = self_of(table);
    weir_status status = sqlite_begin(&self->sqlite, error);
    if (status != WEIR_OK) {
        return end(self, status);
    }
    sqlite3_bind_int64(self->list, 1, (int64_t)request->limit);
    for (bool more = true; status == WEIR_OK && more;) {
        status = step(self, self->list, &more, error);
        if (more) {
            status = take_listed(self, request, &more, error);
        }
    }
    table->lacks_index = self->sqlite.reader.options->order.typed &&
                         sqlite3_stmt_status(self->list, SQLITE_STMTSTATUS_SORT, true) > 0;
    return end(self, status);
}

static weir_status load_one(struct sqlite_outbox *self, struct load_request *request, size_t index,
                            weir_error *error)
{
    weir_bytes locator = request->locators[index];
    struct outbox_row row = {.index = index};
    bool found;
    weir_status status = read_row(self, locator, &row.row, &found, error);
    if (status == WEIR_OK && found) {
        locator_bind(locator, self->whole);
        status = step(self, self->whole, &found, error);
    }
    if (status != WEIR_OK || !found) {
        return status;
    }
    buffer_clear(&self->text);
    locator_write_name(&self->text, locator);
    if (self->text.failed) {
        return error_no_memory(error);
    }
    row.name = buffer_bytes(&self->text);
    row.version = sqlite_row_version(self->whole, 1);
    row.order = sqlite_cell(self->whole, 0).value;
    if (!request->take(request, &row)) {
        request->count = index + 1;
    }
    return WEIR_OK;
}

static enum outcome sqlite_load(struct outbox_table *table, struct load_request *request,
                                weir_error *error)
{
    struct sqlite_outbox *self = self_of(table);
    weir_status status = sqlite_begin(&self->sqlite, error);
    for (size_t i = 0; status == WEIR_OK && i < request->count; i++) {
        status = load_one(self, request, i, error);
    }
    return end(self, status);
}

/* Gives SQLITE_DONE, or the failure. */
static int remove_one(sqlite3_stmt *select, sqlite3_stmt *delete, weir_bytes receipt, bool *remains)
{
    *remains = false;
    locator_bind(receipt_locator(receipt), select);
    int code = sqlite3_step(select);
    if (code != SQLITE_ROW || sqlite_row_version(select, 0) != receipt_version(receipt)) {
        return code == SQLITE_ROW ? SQLITE_DONE : code;
    }
    sqlite3_reset(select);
    locator_bind(receipt_locator(receipt), delete);
    code = sqlite3_step(delete);
    *remains = sqlite3_changes(sqlite3_db_handle(delete)) == 0;
    return code;
}

static void sqlite_remove(const struct outbox_table *table, struct database *database,
                          const struct remove_request *request)
{
    const struct sqlite_outbox *self = self_of(table);
    if (!database_wait(database)) {
        return;
    }
    sqlite3 *connection = database->dialect->lend(database);
    sqlite3_stmt *select = NULL, *delete = NULL;
    bool prepared =
        sqlite3_prepare_v2(connection, self->select_row, -1, &select, NULL) == SQLITE_OK &&
        sqlite3_prepare_v2(connection, self->delete_row, -1, &delete, NULL) == SQLITE_OK;
    int code = prepared ? SQLITE_DONE : sqlite3_errcode(connection);
    for (size_t i = 0; code == SQLITE_DONE && i < request->count; i++) {
        bool ignored;
        code = remove_one(select, delete, request->receipts[i],
                          request->remains ? &request->remains[i] : &ignored);
    }
    if (code != SQLITE_DONE) {
        weir_error error;
        sqlite_error(&error, connection, "%s", "");
        database_fail_request(database,
                              code == SQLITE_INTERRUPT ? SQL_UNAVAILABLE : sqlite_fault(code),
                              &error, false, NULL);
    }
    sqlite3_finalize(select);
    sqlite3_finalize(delete);
}

static enum outcome sqlite_measure(struct outbox_table *table, struct backlog_query *query)
{
    struct sqlite_outbox *self = self_of(table);
    bool found = false;
    weir_status status = sqlite_begin(&self->sqlite, &query->job.error);
    if (status == WEIR_OK) {
        status = step(self, self->sqlite.sample, &found, &query->job.error);
    }
    if (found) {
        query->messages = sqlite3_column_int64(self->sqlite.sample, 0);
        query->oldest_sent_at = sqlite3_column_int64(self->sqlite.sample, 1);
    }
    return end(self, status);
}

static void sqlite_close(struct outbox_table *table)
{
    struct sqlite_outbox *self = self_of(table);
    sqlite3_finalize(self->list);
    sqlite3_finalize(self->whole);
    sqlite_disconnect(&self->sqlite);
    sqlite3_free(self->select_row);
    sqlite3_free(self->delete_row);
    buffer_free(&self->text);
    free(self);
}

weir_status sqlite_outbox_open(struct outbox_table **table, struct outbox_opening opening,
                               weir_error *error)
{
    static const struct outbox_table_ops ops = {.list = sqlite_list,
                                                .load = sqlite_load,
                                                .remove = sqlite_remove,
                                                .measure = sqlite_measure,
                                                .close = sqlite_close};
    struct sqlite_outbox *self = malloc(sizeof *self);
    if (!self) {
        return error_no_memory(error);
    }
    *self = (struct sqlite_outbox){
        .table.ops = &ops,
        .sqlite = {.reader.options = opening.options, .inspect = sqlite_outbox_inspect}};
    *table = &self->table;
    weir_status status = sqlite_connect(&self->sqlite, error);
    if (status == WEIR_OK && opening.deletes &&
        sqlite3_db_readonly(self->sqlite.connection, "main")) {
        return error_set(error, WEIR_DENIED,
                         "`consume delete` must write to %s, which is read-only for this user",
                         opening.options->settings->source);
    }
    return status;
}
