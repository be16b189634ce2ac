/* What the parts of SQLite's outbox share. */
#ifndef WEIR_SOURCE_TABLE_OUTBOX_SQLITE_H
#define WEIR_SOURCE_TABLE_OUTBOX_SQLITE_H

#include "source/table/outbox/table.h"
#include "source/table/sqlite/reader.h"

/* Of the reader's statements, `rows` takes a locator, and `sample` gives a count and a time. */
struct sqlite_outbox {
    struct outbox_table table;
    struct sqlite_reader sqlite;
    sqlite3_stmt *list;  /* in order: the primary key, and then the selected columns */
    sqlite3_stmt *whole; /* by a locator: the value that orders it, and then every column */
    int key_count;
    struct buffer text;
    /* They never change, since other threads use them. Each takes a locator. */
    char *select_row, *delete_row;
};

/* Prepares the statements afresh, or refuses the table. */
weir_status sqlite_outbox_inspect(struct sqlite_reader *sqlite, weir_error *error);

#endif
