/* Reads one table of one kind of database. Every call blocks, and one thread makes them at a time.
 */
#ifndef WEIR_SOURCE_TABLE_READER_H
#define WEIR_SOURCE_TABLE_READER_H

#include "port/backlog.h"
#include "port/trace.h"
#include "source/table/names.h"
#include "source/table/settings.h"

/* Borrowed from the database's client. The data of a NULL is NULL. */
struct cell {
    weir_bytes value;
    bool binary;
    bool json; /* its type is a number's, a truth value's or a document's */
};

/* What the options ask for. */
struct table_options {
    const struct settings *settings;
    struct table_name table;
    struct name id;
    struct name body; /* if `body-column` is not given, the table need not have it */
    struct name order;
    struct name channel;
    uint64_t max_body; /* a larger one is left unread. A row that is to be deleted has no limit */
    struct selected {
        const char *option;
        const char *attribute; /* the column as the selector spells it */
        struct name column;
        bool is_attribute, is_in_template;
    } * selected;
    size_t selected_count;
    size_t named_count; /* of those; the rest hold a trace context, and change with the table */
    struct cell *cells; /* room for those of one row */
    bool holds_store;   /* the store is in the table's database */
};

/* options.c. Texts go in the arena. */

weir_status table_parse_options(struct table_options *options, const struct settings *settings,
                                const struct named_part *named, struct arena *arena,
                                weir_error *error);
weir_status table_derive_name(const struct table_options *options, struct arena *arena,
                              const char **name, weir_error *error);
/* Sets `holds_store`. */
weir_status table_find_store(struct table_options *options, struct arena *arena, weir_error *error);

/* What a table's position holds beside the row's id. All are 0 if it was not taken from a row. */
enum {
    DETAIL_LINEAGE,   /* never 0; changes whenever the database might start its ids afresh */
    DETAIL_BODY_HASH, /* a hash of the row's body */
    DETAIL_INSTANCE   /* changes when PostgreSQL crashes, or with SQLite's file; 0 if unknown */
};

struct bounds {
    struct position start, end;
};

/* A look at the rows after some id, which counts no more than MAX_COUNTED_ROWS of them. */
#define MAX_COUNTED_ROWS 10000
struct row_sample {
    int64_t count, first, last; /* of those that were counted */
    int64_t top;                /* the table's highest id, if any was counted */
    int64_t
        inserted_at; /* of the first, by a column whose default is the time; or 0. Milliseconds */
};

enum watch_result { WATCH_INTERRUPTED, WATCH_READABLE, WATCH_DISCONNECTED };

struct table_reader {
    const struct table_reader_ops *ops;
    struct table_options *options;
    uint64_t lineage, instance; /* for the positions of the rows that it reads now */
    struct position furthest;   /* that any segment has been given */
    /* The furthest row that done marks pass over, until it has been checked as a position would be.
     * Its lineage is 0 if there is none. */
    struct position marked;
    bool warned;
    struct arrivals arrivals;
};

struct table_reader_ops {
    /* Fills in the fetch's results or its error, and does not finish it. */
    enum outcome (*read)(struct table_reader *reader, struct fetch *fetch);
    weir_status (*measure)(struct table_reader *reader, struct bounds *bounds, weir_error *error);
    weir_status (*sample)(struct table_reader *reader, int64_t after, struct row_sample *sample,
                          weir_error *error);
    /* As in source_ops. May be NULL. */
    weir_status (*find_blocker)(struct table_reader *reader, int64_t after, struct arena *arena,
                                const char **blocker, weir_error *error);
    /* Between reads: waits until `interrupt` can be read or, if it is `eager`, until a read may
     * find more. May be NULL. */
    enum watch_result (*watch)(struct table_reader *reader, int interrupt, bool eager);
    void (*close)(struct table_reader *reader);
};

/* The options outlive the reader. Waits for the server end once *closed is set. */
weir_status sqlite_reader_open(struct table_reader **reader, struct table_options *options,
                               weir_error *error);
weir_status postgres_reader_open(struct table_reader **reader, struct table_options *options,
                                 const atomic_bool *closed, weir_error *error);

/* backlog.c: fills in the query's results. */
weir_status reader_measure_backlog(struct table_reader *reader, struct backlog_query *query);

/* Borrowed from the database's client. The data of a NULL is NULL. */
struct row {
    int64_t id;
    weir_bytes body;
    uint64_t size;               /* of the body, which need not be there if this is past max_body */
    const char *defect;          /* why it cannot be delivered, apart from its size; or NULL */
    const struct cell *selected; /* NULL if they could not be read */
    bool is_whole;               /* the body is the row as JSON */
};

/* Copies the row's body and columns into a new message. Adds what that took to *bytes. False
 * without memory. */
bool row_to_message(const struct table_options *options, const struct row *row, struct arena *arena,
                    weir_message *message, size_t *bytes);
/* Copies the row into the fetch's batch, and adds what that took to *bytes. False without memory.
 */
bool reader_add(const struct table_reader *reader, const struct row *row, struct fetch *fetch,
                size_t *bytes);
/* The position before a table whose ids start at `lowest`. */
struct position reader_start(int64_t lowest);
/* The position after a row, whose body's hash may be 0. */
struct position reader_position(const struct table_reader *reader, int64_t id, uint64_t body_hash);
/* The most bytes of any one value that are worth taking from the database. */
uint64_t reader_max_value(const struct table_options *options);
uint64_t reader_body_hash(const struct table_reader *reader, const struct row *row);

/* For evidence that ids up to `at` name other rows than those that were read: an error if it is
 * certain, and one warning a run if it is not. */
weir_status reader_ids_reused(const struct table_reader *reader, int64_t at, const char *evidence,
                              weir_error *error);
void reader_warn_of_reuse(struct table_reader *reader, int64_t at, const char *evidence);

/* Selects a column that the table has been found to have, as that field's attribute. */
void reader_select_trace_column(struct table_options *options, enum trace_field field);

/* `option` named a column that the table does not have. */
weir_status reader_no_column(const struct table_options *options, const char *option,
                             const struct name *column, weir_error *error);

#endif
