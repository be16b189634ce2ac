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

/* A gate of your own. Weir makes one call at a time over all gates of the process, from any thread,
 * so none may block. They may call weir_gate_wake, and other gates with a wait of 0. */
typedef struct {
    size_t size; /* sizeof; members are only ever appended */
    /* Grants 0 to `amount` permits. If it grants less, it is asked again after a release, after
     * weir_gate_wake, or at *retry_at, which it may set. */
    uint32_t (*request)(void *self, uint32_t amount, weir_time now, weir_time *retry_at);
    void (*release)(void *self, uint32_t amount, weir_release_reason reason);
    void (*fetched)(void *self, uint32_t count); /* optional */
    void (*destroy)(void *self);                 /* optional; after the last unref */
} weir_gate_ops;

/* Copies the id, which may be NULL, and the ops. On failure `destroy` is not called. */
WEIR_API weir_status weir_gate_new(weir_gate **gate, const char *id, const weir_gate_ops *ops,
                                   void *self, weir_error *error);
/* Grants what is free of `limit` permits. A limit of 0 grants nothing. */
WEIR_API weir_status weir_gate_new_concurrency(weir_gate **gate, uint32_t limit, weir_error *error);
/* Grants a batch at most, to one poll at a time until a poll brings a message. From then on polls
 * may overlap, until one is empty while no message is in flight. */
WEIR_API weir_status weir_gate_new_throughput(weir_gate **gate, uint32_t batch, weir_error *error);
/* Grants a whole batch when asked for just that, and otherwise nothing. It belongs last. */
WEIR_API weir_status weir_gate_new_full_batch(weir_gate **gate, uint32_t batch, weir_error *error);
/* Asks each gate for what the one before it granted, stops at zero, and hands each its surplus back
 * as WEIR_LIMITED. Takes its own references. Gates nest at most 16 deep. */
WEIR_API weir_status weir_gate_new_composite(weir_gate **gate, weir_gate *const *gates,
                                             size_t count, weir_error *error);
/* The stock chain of a mode. `batch` is from 1 to `max_in_flight`. */
WEIR_API weir_status weir_gate_new_mode(weir_gate **gate, weir_mode mode, uint32_t max_in_flight,
                                        uint32_t batch, weir_error *error);

WEIR_API weir_gate *weir_gate_ref(weir_gate *gate);
/* Takes NULL. */
WEIR_API void weir_gate_unref(weir_gate *gate);

/* Returns 0 to `amount` permits. A partial grant is taken at once. With none, it waits up to `wait`
 * for a release, a wake or a gate's retry time, asks once more, and returns what it gets. */
WEIR_API uint32_t weir_gate_request(weir_gate *gate, uint32_t amount, weir_duration wait);
/* Requests the gate's batch: for a composite the smallest of its members'. A gate without one is
 * asked for its limit if it has that, and else for 1. */
WEIR_API uint32_t weir_gate_request_batch(weir_gate *gate, weir_duration wait);

/* A fetch that was granted g permits and brought k messages reports k here, and releases g - k as
 * WEIR_PARTIAL_FETCH. Each of the k is released later, as WEIR_PROCESSED. */
WEIR_API void weir_gate_fetched(weir_gate *gate, uint32_t count);
/* Releasing more than was granted never raises a stock gate's limit. */
WEIR_API void weir_gate_release(weir_gate *gate, uint32_t amount, weir_release_reason reason);
/* Says that the gate may now grant more. Any thread, whatever locks it holds. */
WEIR_API void weir_gate_wake(weir_gate *gate);
/* Waits until every permit that this gate or any member of it granted is back, or WEIR_TIMEOUT. It
 * only waits: the gate can be used during and after it. */
WEIR_API weir_status weir_gate_drain(weir_gate *gate, weir_duration timeout, weir_error *error);

/* The name by which statistics say that this gate holds a consumer back. It is valid as long as the
 * gate, even after a change. A consumer reads it when it opens. */
WEIR_API const char *weir_gate_id(const weir_gate *gate);
WEIR_API weir_status weir_gate_set_id(weir_gate *gate, const char *id, weir_error *error);

/* Changes the limit of a concurrency gate, or a mode's `max_in_flight`, at once. Permits that are
 * out stay out. WEIR_UNSUPPORTED for other gates. */
WEIR_API weir_status weir_gate_set_limit(weir_gate *gate, uint32_t limit, weir_error *error);

/* "auto", "always-poll-max-messages" or "fixed-high-throughput"; NULL for what is no mode. */
WEIR_API const char *weir_mode_name(weir_mode mode);
/* Also takes the originals' spellings, such as FIXED_HIGH_THROUGHPUT, and any letter case. */
WEIR_API weir_status weir_mode_parse(weir_mode *mode, const char *name, weir_error *error);

#ifdef __cplusplus
}
#endif

#endif
