/* The arithmetic of a rate: GCRA, kept as a bucket's level so that it also holds at a rate of 0.
 *
 * A credit is `period` units, and each nanosecond earns `count` of them. So nothing is rounded,
 * whatever the rate. No limit is a period of 0: every credit is free. */
#ifndef WEIR_FLOW_GCRA_H
#define WEIR_FLOW_GCRA_H

#include "base/limit.h"

__extension__ typedef __int128 wide;

struct gcra {
    wide burst; /* in units */
    int64_t count;
    int64_t period;
};

struct bucket {
    wide level;   /* in units; negative for a debt */
    weir_time at; /* when that holds. In a pause, its end */
};

/* One of `tasks` equal shares of the rate and the burst, which stays at least one credit. A
 * quota is no limit here, unless it pauses. */
struct gcra gcra_of(struct rate rate, uint32_t tasks);
/* Credits a second; negative without a limit. */
double gcra_rate(const struct gcra *gcra);
double gcra_burst(const struct gcra *gcra);
/* The nearest rate to that many credits a second. */
struct rate rate_near(double per_second, double burst);

static inline wide gcra_units(const struct gcra *gcra, uint64_t credits)
{
    return (wide)credits * gcra->period;
}

static inline struct bucket bucket_full(const struct gcra *gcra)
{
    return (struct bucket){.level = gcra->burst, .at = INT64_MIN};
}

/* Earns up to `now`, and spills what is over both the burst and `gather` credits. */
static inline void bucket_fill(struct bucket *bucket, const struct gcra *gcra, uint64_t gather,
                               weir_time now)
{
    if (now > bucket->at) {
        bucket->level += (wide)((uint64_t)now - (uint64_t)bucket->at) * gcra->count;
        bucket->at = now;
    }
    wide capacity = MAX(gcra->burst, gcra_units(gcra, gather));
    bucket->level = MIN(bucket->level, capacity);
}

/* The rest take a bucket that is filled up to now. */

static inline bool bucket_holds(const struct bucket *bucket, const struct gcra *gcra, wide units,
                                weir_time now)
{
    return bucket->level >= units && bucket->at <= now && gcra->count > 0;
}

/* When it will hold that many units, if none spill. */
weir_time bucket_due(const struct bucket *bucket, const struct gcra *gcra, wide units);
/* Whole credits that can be taken now. */
uint64_t bucket_credits(const struct bucket *bucket, const struct gcra *gcra, weir_time now);
/* In credits. The rate must be a limit. */
static inline double bucket_level(const struct bucket *bucket, const struct gcra *gcra)
{
    return (double)bucket->level / (double)gcra->period;
}

/* Takes that many more credits, even into debt, or gives them back. */
void bucket_settle(struct bucket *bucket, const struct gcra *gcra, int64_t more);
/* Leaves it with at most that many. */
void bucket_lower(struct bucket *bucket, const struct gcra *gcra, double credits);
/* Keeps its credits, up to what bucket_fill would. From no limit it comes with one. */
void bucket_convert(struct bucket *bucket, const struct gcra *from, const struct gcra *to,
                    uint64_t gather);

#endif
