/* A message, and the batch that holds all of one fetch in one arena. */
#ifndef WEIR_PORT_MESSAGE_H
#define WEIR_PORT_MESSAGE_H

#include <stdatomic.h>
#include <weir/message.h>

#include "base/arena.h"

#define POSITION_DETAILS 5
#define MAX_REASON 1000

/* A place in a log: everything up to and including `at` lies behind it. Positions are compared by
 * `at` alone. The details are the source's own, and are stored with it. */
struct position {
    int64_t at; /* a count of lines, a row's id, an offset */
    uint64_t detail[POSITION_DETAILS];
};

struct attribute {
    weir_bytes name;
    weir_bytes value; /* decoded */
    weir_bytes type;  /* the broker's word for it, such as "Number.int"; may be empty */
    bool binary;
};

struct attributes {
    struct attribute *items;
    size_t count;
};

/* All bytes live in the batch's arena, or for good, and each is followed by a NUL. */
struct weir_message {
    weir_message *next; /* in its batch */

    /* From the source. */
    weir_bytes id;
    weir_bytes key; /* the source's own, which a `key` selector replaces; empty for none */
    weir_bytes body;
    bool tombstone;               /* the body is null at the source, and empty here */
    bool is_row;                  /* the body is a JSON object of a row's columns */
    bool from_store;              /* it was a dead letter or a waiting message */
    uint8_t unwrapped;            /* the envelopes that it has lost, as the bits of `unwrap` */
    struct attributes attributes; /* the sender's; or the columns that options select */
    struct attributes columns;    /* those that templates name; no sink passes them on */
    struct attributes system;     /* the broker's, under its own names, for envelopes */
    weir_bytes receipt;           /* a queue's handle for this delivery */
    struct position position;     /* a log's place just after it */
    uint32_t ordinal;             /* how many before it have its id and position, as rows may */
    uint32_t segment_hash;        /* of a segmented queue: its key's hash, if it has a key */
    int64_t sent_at;              /* milliseconds since 1970, or 0 */
    uint32_t receive_count;       /* this time included, or 0 if the broker does not say */
    weir_duration failing_for;    /* of a waiting message, as in its wait_state */
    const char *defect;           /* why it cannot be delivered, which rejects it; or NULL */
    const char *origin;           /* what a file counts, such as "a.csv line"; NULL for "line" */

    /* From the engine. */
    struct entry *entry;
    uint32_t attempt;
    uint32_t max_result_size; /* 0 unless its result is wanted */
    bool replay;
    bool is_copy; /* for a stream's reader: see runtime/message_copy.h */
    atomic_bool cancelled;

    /* From the sink. The engine clears them before each delivery. */
    struct delivery *delivery; /* if the sink needs a way back to it */
    weir_verdict verdict;      /* 0: not tried, which spends nothing */
    bool down;                 /* with WEIR_BUSY: down, rather than throttling */
    bool denied;               /* with WEIR_RETRY: the credentials were refused, as by a 401 */
    bool disconnected;         /* with WEIR_RETRY: the connection or the worker died under it */
    bool stale;  /* likewise: that connection was old, and may have died of idleness */
    bool repeat; /* with WEIR_ACK: the store had seen it, so nothing ran */
    bool
        deleted; /* with WEIR_ACK: its transaction had its effect, and deleted it from its source */
    uint8_t renewals;          /* of credentials, for this attempt; the engine leaves it as it is */
    weir_duration delay;       /* with WEIR_RETRY or WEIR_BUSY; negative if none was named */
    char *reason;              /* set by weir_message_set_reason, and freed by the engine */
    weir_bytes result;         /* likewise by weir_message_set_result; NULL data for none */
    weir_verdict result_fault; /* if the result could not be kept: what an ack then becomes */
};

/* A zeroed batch is empty. */
struct message_batch {
    struct arena arena;
    weir_message *first, *last;
    uint32_t count;
};

/* Appends a zeroed message. NULL without memory. */
weir_message *message_batch_add(struct message_batch *batch);

/* The data is NULL if there is none of that name. */
weir_bytes attributes_find(const struct attributes *attributes, const char *name);

void message_set_reason(weir_message *message, const char *format, ...) PRINTF_LIKE(2, 3);

/* For a sink that stops reading a result once it passes `max_result_size`. */
void message_result_is_too_large(weir_message *message);
/* Turns an ack whose result could not be kept into a failure. The engine calls it after each
 * delivery, so a sink need not, unless it acts on its own verdicts. */
void message_check_result(weir_message *message);
void message_clear_result(weir_message *message);

#endif
