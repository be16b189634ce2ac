#include "flow/quota.h"

#include <stdlib.h>

#define USES_IN_PERIOD 256
#define MARGINS_IN_PERIOD 50
#define MAX_MARGIN WEIR_SECONDS(5)

struct rate quota_share(struct rate quota, uint32_t tasks)
{
    if (quota.count > 0 && quota.count < tasks) {
        weir_duration periods = (weir_duration)((tasks + quota.count - 1) / quota.count);
        quota.period = quota.period < RATE_MAX / periods ? quota.period * periods : RATE_MAX;
        quota.count = tasks;
    }
    quota.count /= tasks;
    return quota;
}

weir_duration quota_resolution(weir_duration period)
{
    return period / USES_IN_PERIOD + 1;
}

weir_duration quota_margin(weir_duration period)
{
    return MIN(period / MARGINS_IN_PERIOD, MAX_MARGIN);
}

weir_time quota_expiry(weir_duration period, weir_time used_at)
{
    return time_after(used_at, period + quota_margin(period));
}

static bool grow(struct quota_log *log)
{
    uint32_t capacity = MAX(2 * log->capacity, 2);
    struct quota_use *uses =
        capacity <= QUOTA_MAX_USES ? realloc(log->uses, capacity * sizeof *uses) : NULL;
    if (uses) {
        log->uses = uses;
        log->capacity = capacity;
    }
    return uses != NULL;
}

bool quota_prepare(struct quota_log *log)
{
    return log->capacity > 0 || grow(log);
}

/* The index of the first use at that time or later. */
static uint32_t find(const struct quota_log *log, weir_time at)
{
    uint32_t index = log->count;
    while (index > 0 && log->uses[index - 1].at >= at) {
        index--;
    }
    return index;
}

static void merge(struct quota_use *into, struct quota_use use)
{
    into->at = MAX(into->at, use.at);
    into->credits += use.credits;
}

void quota_add(struct quota_log *log, weir_duration period, struct quota_use use)
{
    use.credits = MIN(use.credits, UINT64_MAX - log->total);
    if (use.credits == 0 || !quota_prepare(log)) {
        return;
    }
    weir_duration resolution = quota_resolution(period);
    uint32_t index = find(log, use.at);
    log->total += use.credits;
    for (uint32_t near = MAX(index, 1) - 1; near <= index && near < log->count; near++) {
        if (log->uses[near].at / resolution == use.at / resolution) {
            merge(&log->uses[near], use);
            return;
        }
    }
    if (log->count == log->capacity && !grow(log)) {
        merge(&log->uses[MIN(index, log->count - 1)], use);
        return;
    }
    memmove(log->uses + index + 1, log->uses + index, (log->count - index) * sizeof use);
    log->uses[index] = use;
    log->count++;
}

void quota_add_all(struct quota_log *log, weir_duration period, const struct quota_log *more,
                   weir_duration shift)
{
    for (uint32_t i = 0; i < more->count; i++) {
        quota_add(log, period, (struct quota_use){more->uses[i].at + shift, more->uses[i].credits});
    }
}

static void drop(struct quota_log *log, uint32_t index, uint32_t count)
{
    log->count -= count;
    memmove(log->uses + index, log->uses + index + count, (log->count - index) * sizeof *log->uses);
}

/* To take from an earlier use than the right one only keeps credits out for longer. */
void quota_remove(struct quota_log *log, weir_duration period, struct quota_use use, weir_time now)
{
    if (quota_expiry(period, use.at) <= now) {
        return;
    }
    uint32_t index = find(log, use.at);
    while (use.credits > 0 && index < log->count) {
        uint64_t credits = MIN(use.credits, log->uses[index].credits);
        use.credits -= credits;
        log->total -= credits;
        log->uses[index].credits -= credits;
        if (log->uses[index].credits == 0) {
            drop(log, index, 1);
        }
    }
}

void quota_settle(struct quota_log *log, weir_duration period, weir_time at, int64_t more,
                  weir_time now)
{
    if (more > 0) {
        quota_add(log, period, (struct quota_use){at, (uint64_t)more});
    } else {
        quota_remove(log, period, (struct quota_use){at, (uint64_t)-more}, now);
    }
}

void quota_expire(struct quota_log *log, weir_duration period, weir_time now)
{
    uint32_t expired = 0;
    while (expired < log->count && quota_expiry(period, log->uses[expired].at) <= now) {
        log->total -= log->uses[expired++].credits;
    }
    if (expired > 0) {
        drop(log, 0, expired);
    }
}

void quota_free(struct quota_log *log)
{
    free(log->uses);
    *log = (struct quota_log){0};
}

uint64_t quota_left_at(const struct quota_log *log, struct rate quota, weir_time until)
{
    uint64_t used = log->total;
    for (uint32_t i = 0; i < log->count && quota_expiry(quota.period, log->uses[i].at) <= until;
         i++) {
        used -= log->uses[i].credits;
    }
    return quota.count - MIN(used, quota.count);
}

weir_time quota_due(const struct quota_log *log, struct rate quota, uint64_t cost, weir_time now)
{
    if (cost > quota.count) {
        return NEVER;
    }
    weir_time due = now;
    uint64_t used = log->total;
    for (uint32_t i = 0; cost > 0 && used > quota.count - cost; i++) {
        used -= log->uses[i].credits;
        due = quota_expiry(quota.period, log->uses[i].at);
    }
    return due;
}
