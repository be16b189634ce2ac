/* A quota as a store keeps it, and what one process does to it in one exchange.
 *
 * A process books a block of credits before it uses any, as if all were used at the end of the
 * second in which it may. Its next exchange replaces that with what it really used, and when. So a
 * crash loses a block at most, and nothing else is lost. The record's times are the store's. */
#ifndef WEIR_FLOW_QUOTA_RECORD_H
#define WEIR_FLOW_QUOTA_RECORD_H

#include "base/buffer.h"
#include "flow/quota.h"

/* A zeroed record is that of a quota that nobody has used. */
struct quota_record {
    bool exists;
    uint64_t count; /* as it was last set */
    weir_time paused_until;
    /* The process that has waited longest. The others leave its cost, so it cannot starve. */
    struct quota_waiter {
        weir_time since, until;
        uint64_t cost;
    } waiter;
    struct quota_log log;
};

/* False if the text is damaged, or without memory. The record is then only to be freed. */
bool quota_record_read(struct quota_record *record, const char *text);
void quota_record_write(const struct quota_record *record, struct buffer *out);
/* From when a store may forget it. */
weir_time quota_record_expiry(const struct quota_record *record, weir_duration period);

/* Times are the process's, unless they say otherwise. */
struct quota_exchange {
    struct rate quota;
    bool sets_count;
    struct quota_log used, refunded; /* since its last exchange */
    struct quota_use booked;         /* by that one, in the store's time */
    uint64_t in_hand;                /* of those, what it may still use meanwhile */
    uint64_t wanted;                 /* for the new block */
    uint64_t needed;                 /* by a caller who is waiting */
    weir_time waiting_since;         /* in the store's time; 0 if it has not been refused */
    weir_duration lifetime;          /* of the new block */
    weir_time paused_until;
    bool ends_pause;

    struct quota_answer {
        uint64_t count;
        uint64_t granted;
        uint64_t left;        /* for this process, beyond that... */
        weir_time left_until; /* ...until the first credits come back */
        struct quota_use booked;
        weir_time usable_until;
        weir_time due;      /* when there will be enough for the caller; 0 if there is */
        bool may_be_sooner; /* other processes hold blocks, which they may give back */
        weir_time waiting_since;
        weir_time paused_until;
    } answer;
};

/* The store's clock read `store` at some moment from `sent` to `received`. */
struct clock_reading {
    weir_time store, sent, received;
};

/* Changes the record, which was read at that moment, and fills in the answer. That holds only if
 * the record is then stored, with no other change between. */
void quota_record_exchange(struct quota_record *record, struct quota_exchange *exchange,
                           struct clock_reading clock);

#endif
