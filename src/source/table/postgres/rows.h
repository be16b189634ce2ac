/* The query for a table's rows, and what its results mean. */
#ifndef WEIR_SOURCE_TABLE_POSTGRES_ROWS_H
#define WEIR_SOURCE_TABLE_POSTGRES_ROWS_H

#include "source/table/postgres/layout.h"

#if WEIR_WITH_POSTGRES

#include <inttypes.h>

/* Which text comes as the bytes that are stored, since it has no UTF-8 form. */
enum raw_text { RAW_NONE, RAW_BODY, RAW_ALL, RAW_COUNT };

/* What rows_decode reads of a result. Other columns may follow the selected ones. */
enum { COLUMN_ID, COLUMN_EXCESS_SIZE, COLUMN_BODY, COLUMN_SELECTED };

/* Appends a comma and the value, which is bytea if it is binary or `raw`. */
void rows_write_value(struct buffer *out, const struct layout_column *column, bool raw);

/* Writes the query up to its condition on the id. False without memory. */
bool rows_write_select(struct buffer *out, const struct layout *layout,
                       const struct table_options *options, enum raw_text raw);

/* The whole query, from that text, a comparison, an id and a limit. It goes past the limit for rows
 * that share the last id. */
#define SELECT_ROWS                                                                                \
    "%s %s %" PRId64 " ORDER BY 1 FETCH FIRST %" PRIu64 " ROWS WITH TIES) AS r ORDER BY id"

/* A row, with the bytea values that were decoded for it. */
struct decoded {
    struct row row;
    bool owns_body;
    size_t cell_count; /* it owns those that are binary */
    bool failed;
};

/* Borrows from the result. False without memory. Free it either way. */
bool rows_decode(struct decoded *decoded, const PGresult *result, const struct layout *layout,
                 enum raw_text raw);
void decoded_free(struct decoded *decoded);

/* What its body took to send. */
size_t rows_weight(const PGresult *result);

#endif

#endif
