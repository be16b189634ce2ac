/* Gates decide how many messages may be fetched. One permit is one message.
 *
 * Gates are thread-safe and reference-counted. Each constructor gives the caller one reference. */
#ifndef WEIR_GATE_H
#define WEIR_GATE_H

#include <weir/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weir_gate weir_gate;

typedef enum {
    WEIR_LIMITED = 1,   /* a later gate of the chain granted less */
    WEIR_NONE_FETCHED,  /* the fetch was empty */
    WEIR_PARTIAL_FETCH, /* the fetch brought something; these are left over, and may be 0 */
    WEIR_PROCESSED,     /* messages are finished with, whatever their verdict */
    WEIR_FETCH_FAILED
} weir_release_reason;

typedef enum {
    WEIR_MODE_AUTO,
    WEIR_MODE_ALWAYS_POLL_MAX_MESSAGES,
    WEIR_MODE_FIXED_HIGH_THROUGHPUT
} weir_mode;

typedef struct {
    size_t size; /* sizeof; members are only ever appended */
    uint32_t (*request)(void *self, uint32_t amount, weir_time now, weir_time *retry_at);
    void (*release)(void *self, uint32_t amount, weir_release_reason reason);
    void (*fetched)(void *self, uint32_t count); /* optional */
    void (*destroy)(void *self);                 /* optional */
} weir_gate_ops;

WEIR_API weir_gate *weir_gate_ref(weir_gate *gate);
WEIR_API void weir_gate_unref(weir_gate *gate);

#ifdef __cplusplus
}
#endif

#endif
