/* An outbox in one kind of database. Every call blocks, and holds no lock or snapshot after it.
 *
 * A row is found by its locator, which is its primary key as that database encodes it. Its version
 * changes when it is updated. A message's receipt is the two together. */
#ifndef WEIR_SOURCE_TABLE_OUTBOX_TABLE_H
#define WEIR_SOURCE_TABLE_OUTBOX_TABLE_H

#include "client/sql/sql.h"
#include "source/table/reader.h"

/* What a listing must show of each row for its key to be known. */
enum key_part { KEY_PART_NONE, KEY_PART_COLUMN, KEY_PART_BODY };

/* All that a callback is given is borrowed. Once it returns false it is not called again. */

struct list_request {
    uint64_t limit;
    enum key_part part;
    size_t column; /* of those that are selected, for KEY_PART_COLUMN */
    void (*restart)(struct list_request *request); /* forget the rows so far */
    bool (*take)(struct list_request *request, weir_bytes locator, weir_bytes key_part);
};

struct outbox_row {
    size_t index; /* of its locator */
    struct row row;
    uint64_t version;
    weir_bytes name;  /* its primary key, as text */
    weir_bytes order; /* its value in `order-column`, if that is given */
};

struct load_request {
    const weir_bytes *locators;
    size_t count; /* `load` lowers it if it looked for fewer, but not to 0 */
    bool (*take)(struct load_request *request, const struct outbox_row *row);
};

struct remove_request {
    const weir_bytes *receipts;
    size_t count;
    bool spare_locked; /* pass over a row that may be locked, rather than wait */
    bool *remains;     /* result, one each: that version is still there. May be NULL */
};

struct outbox_table {
    const struct outbox_table_ops *ops;
    bool lacks_index; /* on what orders it */
};

/* One thread at a time may call these, except `remove`. */
struct outbox_table_ops {
    /* The first rows in order, as they stand in one snapshot. */
    enum outcome (*list)(struct outbox_table *table, struct list_request *request,
                         weir_error *error);
    /* Those of the rows that are still there, in the order given. */
    enum outcome (*load)(struct outbox_table *table, struct load_request *request,
                         weir_error *error);
    /* Deletes the rows that have not changed, in the caller's transaction. Any thread. */
    void (*remove)(const struct outbox_table *table, struct database *database,
                   const struct remove_request *request);
    enum outcome (*measure)(struct outbox_table *table, struct backlog_query *query);
    /* Waits until `interrupt` can be read, the deadline, or a sign of new rows, which gives true.
     * May be NULL. */
    bool (*wait)(struct outbox_table *table, int interrupt, weir_time deadline);
    void (*close)(struct outbox_table *table);
};

struct outbox_opening {
    struct table_options *options; /* they outlive the table */
    const atomic_bool *closed;     /* ends every wait for the server */
    bool deletes;                  /* so it needs the right to */
};

/* Close *table whatever these return, unless it is still NULL. */
weir_status sqlite_outbox_open(struct outbox_table **table, struct outbox_opening opening,
                               weir_error *error);
weir_status postgres_outbox_open(struct outbox_table **table, struct outbox_opening opening,
                                 weir_error *error);

static inline uint64_t receipt_version(weir_bytes receipt)
{
    uint64_t version;
    memcpy(&version, receipt.data, sizeof version);
    return version;
}

static inline weir_bytes receipt_locator(weir_bytes receipt)
{
    return (weir_bytes){receipt.data + sizeof(uint64_t), receipt.size - sizeof(uint64_t)};
}

/* refusals.c: what both databases say of a table that cannot serve. */

weir_status outbox_no_primary_key(const struct table_options *options, weir_error *error);
weir_status outbox_primary_key_changed(const struct table_options *options, weir_error *error);
/* For a table that nothing orders: fails if the options ask for an order. */
weir_status outbox_check_unordered(const struct table_options *options, weir_error *error);

#endif
