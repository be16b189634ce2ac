/* The credits of a shared quota that this process has booked, and what it has yet to tell the
 * store.
 *
 * A block follows the pace of use, and the next is asked for before it runs out. A zeroed one is
 * empty. See quota_record.h for the store's side. */
#ifndef WEIR_FLOW_QUOTA_BLOCK_H
#define WEIR_FLOW_QUOTA_BLOCK_H

#include "flow/quota_record.h"

struct quota_block {
    uint64_t available;
    weir_time usable_until;
    struct quota_use booked;
    struct quota_log used, refunded;

    uint64_t size;       /* of the next block; 0 if none is wanted */
    uint64_t needed;     /* by a caller who is waiting */
    bool asking;         /* an exchange is wanted, or under way */
    uint64_t taken;      /* since the last exchange began */
    weir_time taken_at;  /* the last of those */
    weir_time asked_at;  /* when that exchange began */
    weir_time ask_after; /* after a refusal */
    weir_time due;       /* as that refusal said */
    weir_time waiting_since;
    uint64_t left; /* in the store, as it last said, and for how long that holds */
    weir_time left_until;
    weir_duration round_trip;
};

static inline uint64_t quota_block_credits(const struct quota_block *block, weir_time now)
{
    return now < block->usable_until ? block->available : 0;
}

/* Each returns whether an exchange should now be made. */

/* For a caller who lacks `cost` credits. */
bool quota_block_request(struct quota_block *block, struct rate quota, uint64_t cost,
                         weir_time now);
/* Also for credits that are used without a block, while the store is down. */
bool quota_block_take(struct quota_block *block, struct rate quota, uint64_t cost, weir_time now);
/* Gives up a block that has lain unused, or with `closing` any. */
bool quota_block_flush(struct quota_block *block, bool closing, weir_time now);

/* Corrects what was charged at that time. */
void quota_block_settle(struct quota_block *block, struct rate quota, weir_time at, int64_t more);

/* Fills in this process's part of an exchange. Exactly one of the next two follows. */
void quota_block_send(struct quota_block *block, struct quota_exchange *exchange, weir_time now);
/* After a refusal it will ask again within `max_wait`, since the quota may change. */
void quota_block_receive(struct quota_block *block, struct quota_exchange *exchange,
                         weir_duration max_wait, weir_time now);
/* With `uncertain` the store may have the exchange all the same. Its use then counts twice. */
void quota_block_fail(struct quota_block *block, struct quota_exchange *exchange, bool uncertain);

/* Whether it holds nothing, and has nothing to tell. */
bool quota_block_is_idle(const struct quota_block *block);
void quota_block_free(struct quota_block *block);

#endif
