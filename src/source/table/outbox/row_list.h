/* Which of an outbox's rows come next.
 *
 * A cursor that only moved on would miss a row that commits late, and let the key's later rows pass
 * it. So every listing begins at the table's start, in one snapshot, and takes only primary keys.
 * Fetches then load those rows, until the listing is used up or a few seconds old. That start may
 * lie behind many deleted rows that an old snapshot keeps, so a listing grows until it lasts
 * seconds.
 *
 * The rows of a stalled key, which would only follow its earlier ones to the store, are listed
 * last. They are loaded only until it is time to look for other keys' rows again.
 *
 * Every call blocks, and one thread makes them. */
#ifndef WEIR_SOURCE_TABLE_OUTBOX_ROW_LIST_H
#define WEIR_SOURCE_TABLE_OUTBOX_ROW_LIST_H

#include "port/store.h"
#include "source/table/outbox/table.h"

struct row_list;

/* NULL without memory. */
struct row_list *row_list_new(struct outbox_table *table, const struct table_options *options);
void row_list_free(struct row_list *rows);

/* They are borrowed until the next call. */
void row_list_set_segments(struct row_list *rows, const struct segment_range *ranges, size_t count);

/* When a fetch may next bring something. */
weir_time row_list_due(const struct row_list *rows);
/* The table may have new rows. */
void row_list_notify(struct row_list *rows);
/* Brings rows that this process does not hold, and holds them. If none, there are none just now. */
enum outcome row_list_fetch(struct row_list *rows, struct fetch *fetch);

/* The row has been deleted, or has changed. */
void row_list_forget(struct row_list *rows, const struct settlement_entry *ack);
/* The row comes again after the nack's delay. */
void row_list_return(struct row_list *rows, const struct settlement_entry *nack);

#endif
