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
    bool whole_row;
    bool automatic;     /* SQLite chooses the ids */
    bool autoincrement; /* and never the same one twice */
    struct buffer json;
    struct json_parser parser;
};

/* Prepares `schema`. */
weir_status sqlite_watch_schema(struct sqlite_reader *sqlite, weir_error *error);
/* Prepares the other statements afresh, or refuses the table. */
weir_status sqlite_inspect(struct sqlite_reader *sqlite, weir_error *error);

/* Borrows the row at which `from` stands, which is `rows`, `labels` or `ids`. */
weir_status sqlite_take_row(struct sqlite_reader *sqlite, sqlite3_stmt *from, struct row *row,
                            weir_error *error);

/* Explains the connection's last failure. */
weir_status sqlite_read_error(struct sqlite_reader *sqlite, weir_error *error);

#endif
