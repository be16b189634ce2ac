/* Where a consumer's pauses and overrides are kept: one text for each name, in its store or its
 * limit store. Reading and swapping block, and one thread at a time may do either. */
#ifndef WEIR_STORE_CONTROLS_CONTROL_STORE_H
#define WEIR_STORE_CONTROLS_CONTROL_STORE_H

#include "base/buffer.h"
#include "io/workers.h"
#include "port/store.h"

struct control_store {
    const struct control_store_ops *ops;
    struct workers *workers; /* the thread on which a run reads it; NULL without a loop */
    char label[200];         /* the address, without secrets */
};

struct control_store_ops {
    /* Replaces `text`, which is left empty if there is none. It makes nothing. */
    weir_status (*read)(struct control_store *store, struct buffer *text, weir_error *error);
    /* Stores `text` if what is stored is still `old`, and says whether it was. */
    weir_status (*swap)(struct control_store *store, weir_bytes old, weir_bytes text, bool *swapped,
                        weir_error *error);
    void (*close)(struct control_store *store);
};

/* None of these does any I/O. The address and the name must outlive the result. */

/* With a connection of its own; and with a thread of its own, unless `loop` is NULL. */
weir_status control_store_open(struct control_store **store, const char *address, const char *name,
                               struct loop *loop, weir_error *error);
/* With the heartbeat's connection and thread. Close it after the store. */
weir_status control_store_borrow(struct control_store **store, struct store *owner,
                                 weir_error *error);

/* For control_store_open. */
weir_status sql_controls_new(struct control_store **store, const char *address, const char *name,
                             weir_error *error);
weir_status redis_controls_new(struct control_store **store, const char *address, const char *name,
                               weir_error *error);

#endif
