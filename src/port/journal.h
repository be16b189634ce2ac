/* Records that a source keeps in the store, for what it must remember beyond a position. They are
 * numbered from 0, and only ever added to. Calls block, and come from one thread at a time. */
#ifndef WEIR_PORT_JOURNAL_H
#define WEIR_PORT_JOURNAL_H

#include <stdatomic.h>

#include "base/buffer.h"

/* Each call fails with WEIR_IO or WEIR_NO_MEMORY if it may work later. */
struct journal {
    /* Appends the records from number *count on to `out`, joined, and counts them. */
    weir_status (*read)(struct journal *journal, uint64_t *count, struct buffer *out,
                        const atomic_bool *cancelled, weir_error *error);
    /* Adds the record durably. It fails if its number is taken, or if the consumer is running in
     * another process. NULL if the journal may only be read. */
    weir_status (*add)(struct journal *journal, uint64_t number, weir_bytes record,
                       const atomic_bool *cancelled, weir_error *error);
};

#endif
