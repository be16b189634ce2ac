#include "flow/gcra.h"

#include <assert.h>
#include <math.h>

/* Timers are late by about this much, which a burst of one would turn into lost rate. */
#define DEFAULT_BURST_SPAN WEIR_MILLIS(20)

struct gcra gcra_of(struct rate rate, uint32_t tasks)
{
    assert(tasks > 0);
    if (rate_is_unlimited(rate) || (rate.quota && rate.count > 0)) {
        return (struct gcra){.count = 1};
    }
    wide period = (wide)rate.period * tasks;
    struct gcra gcra = {.count = (int64_t)rate.count, .period = (int64_t)MIN(period, RATE_MAX)};
    if (period > RATE_MAX) {
        gcra.count = (int64_t)((wide)rate.count * RATE_MAX / period);
    }
    if (rate.burst == 0) {
        gcra.burst = gcra.period + (wide)gcra.count * DEFAULT_BURST_SPAN;
    } else {
        double whole = floor(rate.burst);
        wide fraction = (wide)((rate.burst - whole) * (double)gcra.period);
        gcra.burst = MAX(((wide)whole * gcra.period + fraction) / tasks, gcra.period);
    }
    return gcra;
}

double gcra_rate(const struct gcra *gcra)
{
    return gcra->period > 0 ? (double)gcra->count * 1e9 / (double)gcra->period : -1;
}

double gcra_burst(const struct gcra *gcra)
{
    return (double)gcra->burst / (double)gcra->period;
}

struct rate rate_near(double per_second, double burst)
{
    double max = (double)RATE_MAX / 2;
    double count = fmin(fmax(per_second, 0), max);
    weir_duration period = WEIR_SECONDS(1);
    while (count != floor(count) && count < 1e12 && period < RATE_MAX / 10) {
        count *= 10;
        period *= 10;
    }
    return (struct rate){
        .count = (uint64_t)llround(count), .period = period, .burst = fmin(fmax(burst, 1), max)};
}

weir_time bucket_due(const struct bucket *bucket, const struct gcra *gcra, wide units)
{
    if (gcra->count == 0) {
        return NEVER;
    }
    wide missing = MAX(units - bucket->level, 0);
    wide due = bucket->at + (missing + gcra->count - 1) / gcra->count;
    return (weir_time)MIN(due, NEVER);
}

uint64_t bucket_credits(const struct bucket *bucket, const struct gcra *gcra, weir_time now)
{
    if (!bucket_holds(bucket, gcra, 0, now)) {
        return 0;
    }
    wide credits = gcra->period > 0 ? bucket->level / gcra->period : UINT64_MAX;
    return (uint64_t)MIN(credits, UINT64_MAX);
}

void bucket_settle(struct bucket *bucket, const struct gcra *gcra, int64_t more)
{
    bucket->level -= (wide)more * gcra->period;
}

void bucket_lower(struct bucket *bucket, const struct gcra *gcra, double credits)
{
    if (credits < bucket_level(bucket, gcra)) {
        bucket->level = (wide)(fmax(credits, -(double)RATE_MAX) * (double)gcra->period);
    }
}

void bucket_convert(struct bucket *bucket, const struct gcra *from, const struct gcra *to,
                    uint64_t gather)
{
    wide level = to->period;
    if (from->period > 0) {
        wide whole = MIN(bucket->level / from->period, UINT64_MAX);
        level = whole * to->period + bucket->level % from->period * to->period / from->period;
    }
    wide capacity = MAX(to->burst, gcra_units(to, gather));
    bucket->level = MIN(level, capacity);
}
