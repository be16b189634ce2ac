/* The arithmetic of a quota: a log of when its credits were used.
 *
 * A credit comes back a period after its use, and a margin later, since the receiver counts from a
 * request's arrival. Uses within one 256th of the period are logged together, at the time of the
 * last. So the log is small for any count, and rounding only ever makes a credit later. */
#ifndef WEIR_FLOW_QUOTA_H
#define WEIR_FLOW_QUOTA_H

#include "base/limit.h"

#define QUOTA_MAX_USES 512

/* A zeroed log is empty. */
struct quota_log {
    struct quota_use {
        weir_time at;
        uint64_t credits;
    } * uses; /* oldest first */
    uint32_t count, capacity;
    uint64_t total;
};

/* One of `tasks` equal shares. Where that is less than a credit, it is one in a longer period. */
struct rate quota_share(struct rate quota, uint32_t tasks);
/* Uses that are closer than this may be logged as one. */
weir_duration quota_resolution(weir_duration period);
weir_duration quota_margin(weir_duration period);
/* When credits that were used at that time come back. */
weir_time quota_expiry(weir_duration period, weir_time used_at);

/* Makes sure that the log can be added to. False without memory. */
bool quota_prepare(struct quota_log *log);
/* Without memory it logs the use with a later one, or with none prepared, not at all. */
void quota_add(struct quota_log *log, weir_duration period, struct quota_use use);
void quota_add_all(struct quota_log *log, weir_duration period, const struct quota_log *more,
                   weir_duration shift);
/* Takes back credits that were added at that time or a little later, unless they have expired. */
void quota_remove(struct quota_log *log, weir_duration period, struct quota_use use, weir_time now);
/* Corrects what was charged at that time. */
void quota_settle(struct quota_log *log, weir_duration period, weir_time at, int64_t more,
                  weir_time now);
/* Forgets the uses whose credits have come back. */
void quota_expire(struct quota_log *log, weir_duration period, weir_time now);
void quota_free(struct quota_log *log);

/* The rest take a log that has expired up to now. */

static inline uint64_t quota_left(const struct quota_log *log, uint64_t count)
{
    return count - MIN(log->total, count);
}

/* What will be left at that time, if no more is used. */
uint64_t quota_left_at(const struct quota_log *log, struct rate quota, weir_time until);
/* When `cost` will be left: `now` if it is, and NEVER if that is more than the count. */
weir_time quota_due(const struct quota_log *log, struct rate quota, uint64_t cost, weir_time now);

#endif
