/* Messages and batches, as a handler or a stream's reader sees them.
 *
 * A message and all that it returns are borrowed: until the handler returns, or until the reader
 * settles it. One thread at a time may use it. Its bytes are followed by a NUL that their size
 * does not count. */
#ifndef WEIR_MESSAGE_H
#define WEIR_MESSAGE_H

#include <weir/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weir_message weir_message;
typedef struct weir_batch weir_batch;
typedef struct weir_checkpoint weir_checkpoint;

/* No verdict is 0, so an accident acknowledges nothing. Any other value means WEIR_RETRY. */
typedef enum {
    WEIR_ACK = 100, /* done */
    WEIR_RETRY,     /* this message failed: spend an attempt, and try again after a back-off */
    WEIR_REJECT,    /* it can never succeed: make it a dead letter */
    WEIR_BUSY       /* the receiver is throttling or down: pause, and spend no attempt */
} weir_verdict;

WEIR_API weir_bytes weir_message_body(const weir_message *message);
/* The same on every delivery, and unique in its source. */
WEIR_API weir_bytes weir_message_id(const weir_message *message);
/* Empty if it has none. */
WEIR_API weir_bytes weir_message_key(const weir_message *message);
/* The value of an attribute. Its data is NULL if there is none of that name. */
WEIR_API weir_bytes weir_message_attribute(const weir_message *message, const char *name);
/* Lists the attributes, from index 0. False past the last. */
WEIR_API bool weir_message_attribute_at(const weir_message *message, size_t index, weir_bytes *name,
                                        weir_bytes *value);
/* The trace context that it came with, by its HTTP header's name: "traceparent", "tracestate" or
 * "X-Amzn-Trace-Id". The data is NULL if it has none that is valid. */
WEIR_API weir_bytes weir_message_trace(const weir_message *message, const char *name);
/* 1 on the first try. A broker's earlier deliveries count. */
WEIR_API uint32_t weir_message_attempt(const weir_message *message);
/* True if it was consumed before a reset moved the position back. */
WEIR_API bool weir_message_replay(const weir_message *message);
/* True once it has timed out, lost its lease or met the stop's deadline. Any thread may ask. */
WEIR_API bool weir_message_cancelled(const weir_message *message);

/* Says why it failed, for the log and the dead letter. Copies the first 1,000 bytes. */
WEIR_API void weir_message_set_reason(weir_message *message, const char *text);
/* With WEIR_RETRY or WEIR_BUSY: how long to wait, in place of the back-off. */
WEIR_API void weir_message_set_delay(weir_message *message, weir_duration delay);
/* With WEIR_BUSY: the receiver is down, rather than throttling. Weir then probes it as in any
 * outage, and does not take the answer for a sign of too high a rate. */
WEIR_API void weir_message_set_down(weir_message *message);
/* With WEIR_ACK: what the option `results` is to save. Copies it. One that is larger than
 * `max-message-size` turns the verdict into WEIR_REJECT. */
WEIR_API void weir_message_set_result(weir_message *message, const void *data, size_t size);

WEIR_API size_t weir_batch_size(const weir_batch *batch);
/* NULL past the last. */
WEIR_API weir_message *weir_batch_message(weir_batch *batch, size_t index);
/* The store's connection, inside the batch's transaction: a sqlite3 * for "sqlite", a PGconn *
 * for "postgres". NULL if the store is of another kind. Do not commit, roll back or keep it. */
WEIR_API void *weir_batch_connection(weir_batch *batch, const char *kind);

/* Under `progress manual`: the end of this batch, which the caller owns and may keep for as long
 * as it likes. NULL under `progress batch`, or without memory. */
WEIR_API weir_checkpoint *weir_batch_checkpoint(weir_batch *batch);
/* Says that all of its segment up to the checkpoint is safe. Any thread, at any time; it does
 * nothing once the segment has been given up. The checkpoint must still be freed. */
WEIR_API void weir_checkpoint_commit(weir_checkpoint *checkpoint);
WEIR_API void weir_checkpoint_free(weir_checkpoint *checkpoint);

/* Handlers run on Weir's worker threads, up to `concurrency` at once, with signals blocked. */
typedef weir_verdict weir_handler(weir_message *message, void *user);
/* Any verdict but WEIR_ACK rolls the batch back. After WEIR_RETRY or WEIR_REJECT it is tried
 * again in smaller parts, until the guilty message stands alone. */
typedef weir_verdict weir_batch_handler(weir_batch *batch, void *user);

#ifdef __cplusplus
}
#endif

#endif
