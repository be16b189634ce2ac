#include "flow/quota_record.h"

#include <stdlib.h>

/* How long a waiter's cost is left for it after it is due. */
#define WAITER_GRACE WEIR_SECONDS(1)
#define MICROSECOND 1000

/* The text is numbers with spaces between: the count, the end of a pause, the waiter's three, and
 * then for each use its distance from the last and its credits. Times are in microseconds. */

static bool number_take(const char **text, uint64_t *number)
{
    char *end;
    *number = strtoull(*text, &end, 10);
    bool found = end != *text;
    *text = end;
    return found;
}

static bool time_take(const char **text, weir_time after, weir_time *time)
{
    uint64_t micros;
    if (!number_take(text, &micros) || micros > (uint64_t)(NEVER - after) / MICROSECOND) {
        return false;
    }
    *time = after + (weir_time)micros * MICROSECOND;
    return true;
}

bool quota_record_read(struct quota_record *record, const char *text)
{
    struct quota_waiter *waiter = &record->waiter;
    *record = (struct quota_record){.exists = true};
    if (!quota_prepare(&record->log) || !number_take(&text, &record->count) ||
        record->count >= RATE_MAX || !time_take(&text, 0, &record->paused_until) ||
        !time_take(&text, 0, &waiter->since) || !time_take(&text, 0, &waiter->until) ||
        !number_take(&text, &waiter->cost)) {
        return false;
    }
    for (struct quota_use use = {0}; *text;) {
        if (!time_take(&text, use.at, &use.at) || !number_take(&text, &use.credits)) {
            return false;
        }
        quota_add(&record->log, 0, use);
    }
    return true;
}

/* Rounds up, but keeps what it gives within a weir_time. */
static long long micros_of(weir_time time)
{
    return (MIN(MAX(time, 0), NEVER - MICROSECOND) + MICROSECOND - 1) / MICROSECOND;
}

void quota_record_write(const struct quota_record *record, struct buffer *out)
{
    const struct quota_waiter *waiter = &record->waiter;
    buffer_format(out, "%llu %lld %lld %lld %llu", (unsigned long long)record->count,
                  micros_of(record->paused_until), micros_of(waiter->since),
                  micros_of(waiter->until), (unsigned long long)waiter->cost);
    long long last = 0;
    for (uint32_t i = 0; i < record->log.count; i++) {
        long long at = micros_of(record->log.uses[i].at);
        buffer_format(out, " %lld %llu", at - last,
                      (unsigned long long)record->log.uses[i].credits);
        last = at;
    }
}

static weir_time last_use(const struct quota_log *log)
{
    return log->count > 0 ? log->uses[log->count - 1].at : 0;
}

weir_time quota_record_expiry(const struct quota_record *record, weir_duration period)
{
    weir_time expiry = record->log.count > 0 ? quota_expiry(period, last_use(&record->log)) : 0;
    return MAX(expiry, MAX(record->paused_until, record->waiter.until));
}

/* A use goes in as late as it can have been, and comes out as early. */
static void report_use(struct quota_record *record, const struct quota_exchange *exchange,
                       struct clock_reading clock)
{
    weir_duration period = exchange->quota.period;
    quota_remove(&record->log, period, exchange->booked, clock.store);
    quota_add_all(&record->log, period, &exchange->used, clock.store - clock.sent);
    for (uint32_t i = 0; i < exchange->refunded.count; i++) {
        struct quota_use use = exchange->refunded.uses[i];
        use.at += clock.store - clock.received - quota_resolution(period);
        quota_remove(&record->log, period, use, clock.store);
    }
    quota_expire(&record->log, period, clock.store);
}

static void report_changes(struct quota_record *record, const struct quota_exchange *exchange,
                           struct clock_reading clock)
{
    if (exchange->sets_count || !record->exists) {
        record->count = exchange->quota.count;
    }
    record->exists = true;
    if (exchange->ends_pause || record->paused_until <= clock.store) {
        record->paused_until = 0;
    }
    if (exchange->paused_until > clock.sent) {
        weir_time until = time_after(clock.store, exchange->paused_until - clock.sent);
        record->paused_until = MAX(record->paused_until, until);
    }
    if (record->waiter.until <= clock.store || record->waiter.since == exchange->waiting_since) {
        record->waiter = (struct quota_waiter){0};
    }
}

/* Returns when the caller should ask again, in the store's time. */
static weir_time queue(struct quota_record *record, struct quota_exchange *exchange, bool is_first,
                       weir_time now)
{
    struct rate quota = {.count = record->count, .period = exchange->quota.period};
    weir_time since = exchange->waiting_since ? exchange->waiting_since : now;
    weir_time due = quota_due(&record->log, quota, exchange->needed, now);
    exchange->answer.waiting_since = since;
    if (!is_first) {
        uint64_t both = exchange->needed + MIN(record->waiter.cost, RATE_MAX);
        return MIN(quota_due(&record->log, quota, both, now), MAX(due, record->waiter.until));
    }
    if (due != NEVER) {
        weir_time until = time_after(MAX(due, record->paused_until), WAITER_GRACE);
        record->waiter = (struct quota_waiter){since, until, exchange->needed};
    }
    return due;
}

void quota_record_exchange(struct quota_record *record, struct quota_exchange *exchange,
                           struct clock_reading clock)
{
    report_changes(record, exchange, clock);
    report_use(record, exchange, clock);

    const struct quota_waiter *waiter = &record->waiter;
    bool is_first = waiter->cost == 0 ||
                    (exchange->waiting_since != 0 && exchange->waiting_since < waiter->since);
    uint64_t left = record->paused_until ? 0 : quota_left(&record->log, record->count);
    if (!is_first) {
        left -= MIN(waiter->cost, left);
    }
    struct quota_answer *answer = &exchange->answer;
    *answer = (struct quota_answer){
        .count = record->count,
        .granted = MIN(exchange->wanted, left),
        .usable_until = clock.sent + exchange->lifetime,
        .may_be_sooner = last_use(&record->log) > clock.store + (clock.received - clock.sent),
    };
    answer->left = left - answer->granted;
    if (record->log.count > 0) {
        weir_time expiry = quota_expiry(exchange->quota.period, record->log.uses->at);
        answer->left_until = time_after(clock.received, expiry - clock.store);
    }
    if (record->paused_until) {
        answer->paused_until = time_after(clock.received, record->paused_until - clock.store);
    }
    if (answer->granted < exchange->needed) {
        weir_time due = queue(record, exchange, is_first, clock.store);
        due = MAX(due, record->paused_until);
        answer->due = due == NEVER ? NEVER : time_after(clock.received, due - clock.store);
    }
    answer->booked = (struct quota_use){clock.store + exchange->lifetime,
                                        MAX(answer->granted, exchange->in_hand)};
    quota_add(&record->log, exchange->quota.period, answer->booked);
}
