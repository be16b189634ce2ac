/* What the parts of PostgreSQL's outbox share.
 *
 * A locator is the primary key's columns as JSON strings, joined by commas. A version is the row's
 * xmin. Rows are named to the server in a JSON array, which has an array for each. */
#ifndef WEIR_SOURCE_TABLE_OUTBOX_POSTGRES_H
#define WEIR_SOURCE_TABLE_OUTBOX_POSTGRES_H

#include "source/table/outbox/table.h"
#include "source/table/postgres/rows.h"

#if WEIR_WITH_POSTGRES

struct postgres_outbox {
    struct outbox_table table;
    struct outbox_opening opening;
    struct postgres_session session;
    struct buffer text;

    /* As the layout's pieces of SQL. `same_origin` is set too. */
    struct layout layout;
    const char *key_columns; /* the primary key's, as text, with commas between */
    const char *match;       /* whether row t is the one in the array e */
    const char *order;       /* the value that is compared for ties, as text; or NULL */
    const char *order_by;    /* the whole clause, which may be empty */
    const char *estimate;    /* of the number of rows */

    /* They never change, since other threads use them. */
    struct arena arena;
    const char *delete_rows, *find_rows;
};

/* Replaces the pieces of SQL, or refuses the table. */
weir_status postgres_outbox_inspect(struct postgres_outbox *self, weir_error *error);

#endif

#endif
