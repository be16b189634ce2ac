/* How a row of SQLite is found again. Its locator has each value of the primary key, with its
 * storage class and its size. Its version is a hash of all its values. */
#ifndef WEIR_SOURCE_TABLE_OUTBOX_SQLITE_LOCATOR_H
#define WEIR_SOURCE_TABLE_OUTBOX_SQLITE_LOCATOR_H

#include <sqlite3.h>

#include "base/buffer.h"

/* Appends one value. */
void locator_add(struct buffer *locator, sqlite3_stmt *row, int column);
/* Resets the statement, and binds the values from ?1 on. It borrows them. */
void locator_bind(weir_bytes locator, sqlite3_stmt *statement);
/* Appends the values as text, with commas between. */
void locator_write_name(struct buffer *out, weir_bytes locator);

/* Of the columns from `first` on. A column that is added and still NULL changes nothing. */
uint64_t sqlite_row_version(sqlite3_stmt *row, int first);

#endif
