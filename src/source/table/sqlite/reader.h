/* What the parts of SQLite's reader share. */
#ifndef WEIR_SOURCE_TABLE_SQLITE_READER_H
#define WEIR_SOURCE_TABLE_SQLITE_READER_H

#include "base/json.h"
#include "client/sql/sqlite.h"
#include "source/table/reader.h"

struct sqlite_reader {
    struct table_reader reader;
    sqlite3 *connection;
    sqlite3_stmt *rows; /* from id ?1 on: the id, the selected columns, the body or every column */
    sqlite3_stmt *labels; /* the same without the body */
    sqlite3_stmt *ids;    /* and without the selected columns */
    sqlite3_stmt *bounds; /* the lowest id, the highest, and the highest that AUTOINCREMENT gave */
    sqlite3_stmt *sample; /* the members of a row_sample, after id ?1 */
    sqlite3_stmt *schema; /* a number that changes with the schema */
    int64_t inspected;    /* that number, when the other statements were written; or -1 */
    weir_status (*inspect)(struct sqlite_reader *sqlite, weir_error *error); /* which writes them */
    bool whole_row;
    bool automatic;     /* SQLite chooses the ids */
    bool autoincrement; /* and never the same one twice */
    struct buffer json;
    struct json_parser parser;
};

/* Needs only the options and `inspect`. Disconnect whatever it returns. */
weir_status sqlite_connect(struct sqlite_reader *sqlite, weir_error *error);
void sqlite_disconnect(struct sqlite_reader *sqlite);
/* Inspects the table if the schema has changed. Leaves `schema` active, which keeps a read
 * transaction open until it is reset. */
weir_status sqlite_begin(struct sqlite_reader *sqlite, weir_error *error);
/* Whether the call that has just failed may work later. */
bool sqlite_may_pass(const struct sqlite_reader *sqlite, weir_status status);

/* Replaces the statement. Takes SQLite's own formats: %w for a name between double quotes, %Q for a
 * string. */
weir_status sqlite_prepare(struct sqlite_reader *sqlite, sqlite3_stmt **statement,
                           weir_error *error, const char *format, ...);

struct sqlite_column {
    const char *type;
    int primary, autoincrement;
};

/* With no name, looks for the table. */
weir_status sqlite_find_column(struct sqlite_reader *sqlite, const char *option,
                               const struct name *name, struct sqlite_column *column,
                               weir_error *error);
/* Each appends columns of `rows`, with a comma before every one. The table goes by the name t. */
weir_status sqlite_list_selected(struct sqlite_reader *sqlite, struct buffer *list,
                                 weir_error *error);
weir_status sqlite_list_body(struct sqlite_reader *sqlite, struct buffer *list, weir_error *error);
/* Appends SQL for when a row was inserted, in seconds since 1970; or NULL. */
weir_status sqlite_find_time(struct sqlite_reader *sqlite, struct buffer *seconds,
                             weir_error *error);

/* Prepares `schema`. */
weir_status sqlite_watch_schema(struct sqlite_reader *sqlite, weir_error *error);
/* Prepares the other statements afresh, or refuses the table. */
weir_status sqlite_inspect(struct sqlite_reader *sqlite, weir_error *error);

struct cell sqlite_cell(sqlite3_stmt *rows, int column);
/* Borrows the row at which `from` stands, which is `rows`, `labels` or `ids`. */
weir_status sqlite_take_row(struct sqlite_reader *sqlite, sqlite3_stmt *from, struct row *row,
                            weir_error *error);

/* Explains the connection's last failure. */
weir_status sqlite_read_error(struct sqlite_reader *sqlite, weir_error *error);

#endif
