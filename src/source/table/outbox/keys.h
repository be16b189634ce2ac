/* A row's key, as far as an outbox must know it before the engine does. Without a `key`, the
 * `limit-key` stands in. */
#ifndef WEIR_SOURCE_TABLE_OUTBOX_KEYS_H
#define WEIR_SOURCE_TABLE_OUTBOX_KEYS_H

#include "port/select.h"
#include "source/table/outbox/table.h"

#define TIES_COMPARED 64 /* of the rows that share a value of `order-column` */

/* All but the options start as zero. */
struct row_keys {
    const struct table_options *options;
    struct message_view view;
    uint64_t tied_order, tied_keys[TIES_COMPARED];
    size_t tied_count;
    bool warned_of_tie;
};

/* Makes a listing show the part of each row that has its key. */
void row_keys_request(const struct row_keys *keys, struct list_request *request);
/* That part, of a row that has been loaded. */
weir_bytes row_keys_part(const struct row_keys *keys, const weir_message *message);
/* A row that has no key goes by its locator. Sets *failed without memory. */
uint64_t row_keys_hash(struct row_keys *keys, weir_bytes locator, weir_bytes part, bool *failed);
/* For each row in order. Warns once if two of a key have the same value in `order-column`. */
void row_keys_note_tie(struct row_keys *keys, weir_bytes order, uint64_t key_hash);
void row_keys_free(struct row_keys *keys);

#endif
