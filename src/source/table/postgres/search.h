/* The steps that fill a layout from the catalog, however the table is consumed. */
#ifndef WEIR_SOURCE_TABLE_POSTGRES_SEARCH_H
#define WEIR_SOURCE_TABLE_POSTGRES_SEARCH_H

#include "source/table/postgres/layout.h"

#if WEIR_WITH_POSTGRES

/* Changes with any column's name, type or default. */
#define COLUMNS_VERSION(table)                                                                     \
    "(SELECT sum(xmin::text::int8) FROM pg_attribute WHERE attrelid = " table ")"

struct layout_search {
    struct layout *layout;
    struct postgres_session *session;
    struct table_options *options;
    const char *typed; /* the table, as the user wrote it */
    int64_t table;     /* its oid */
    const char *id;    /* the name of its column, as a string of SQL */
    int64_t columns_version;
    const char *same_server; /* a condition */
    bool failed;             /* for want of memory */
    weir_error *error;
};

struct postgres_column {
    const char *name; /* quoted */
    const char *literal;
    bool binary, integer, json;
};

typedef weir_status search_step(struct layout_search *in);

/* Empties the layout, and takes the steps up to a NULL. */
weir_status search_run(struct layout_search *in, search_step *const *steps);

/* The others need the first. */
weir_status search_table(struct layout_search *in);
weir_status search_trace_columns(struct layout_search *in);
/* The body and the selected columns, those of a trace included. */
weir_status search_values(struct layout_search *in);
weir_status search_time_column(struct layout_search *in);

weir_status search_column(struct layout_search *in, const char *option, const struct name *name,
                          struct postgres_column *column);

/* Texts that last as long as the layout. Without memory they are harmless, and set `failed`. */
const char *search_literal(struct layout_search *in, const char *text);
const char *search_keep(struct layout_search *in, weir_bytes text);
const char *search_keep_cell(struct layout_search *in, const PGresult *result, int column);

#endif

#endif
