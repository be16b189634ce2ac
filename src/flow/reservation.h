/* Credits that this process has paid a limit store for, a block at a time.
 *
 * The store never refuses. It books a block behind those of other processes and says when its
 * credits are earned, so processes are served in order and nobody polls. A block is requested only
 * when a caller is short, and grows and shrinks with use. A zeroed reservation is empty. */
#ifndef WEIR_FLOW_RESERVATION_H
#define WEIR_FLOW_RESERVATION_H

#include "flow/gcra.h"

struct reservation {
    uint64_t available;   /* earned */
    uint64_t accruing;    /* paid for, and being earned one each `interval` */
    uint64_t requested;   /* being asked of the store */
    uint64_t owed;        /* used beyond an estimate, and yet to be paid for */
    double interval;      /* nanoseconds */
    weir_time not_before; /* the end of a shared pause */
    weir_time accrued_at; /* when all are earned */
    weir_duration span;   /* how long a block should last */
    uint64_t block;       /* the usual size of a request */
};

/* The store's answer to a request. */
struct grant {
    double level; /* of the shared bucket, with the request taken off */
    double rate;
    weir_duration pause;
    weir_duration round_trip;
};

/* Earns up to `now`. Credits that have lain unused expire, all but `keep`. */
void reservation_accrue(struct reservation *reservation, uint64_t keep, weir_time now);

/* The rest take a reservation that has accrued up to now. */

static inline uint64_t reservation_credits(const struct reservation *reservation, weir_time now)
{
    return now >= reservation->not_before ? reservation->available : 0;
}

/* When to look again for `cost` credits; NEVER while that depends on the store's answer. */
weir_time reservation_due(const struct reservation *reservation, uint64_t cost, weir_time now);
/* For a caller who lacks `cost` credits. True if it has set `requested`, which the caller then
 * sends to the store. */
bool reservation_request(struct reservation *reservation, const struct gcra *gcra, uint64_t cost,
                         weir_time now);
void reservation_receive(struct reservation *reservation, struct grant grant, weir_time now);
/* Sets the end of the shared pause. One that has come ends a longer pause early. */
void reservation_pause(struct reservation *reservation, weir_time until, weir_time now);
/* Charges that many more credits, or gives them back. */
void reservation_settle(struct reservation *reservation, int64_t more);
/* Whether it holds nothing and expects nothing. */
bool reservation_is_idle(const struct reservation *reservation, weir_time now);

#endif
