#include "flow/quota_block.h"

/* A block is for about twice what is used in a span, and at most this part of the quota. */
#define MIN_SPAN WEIR_MILLIS(100)
#define ROUND_TRIPS_IN_SPAN 4
#define BLOCKS_IN_QUOTA 8
#define MIN_LIFETIME WEIR_SECONDS(1)

static weir_duration span_of(const struct quota_block *block)
{
    return MAX(ROUND_TRIPS_IN_SPAN * block->round_trip, MIN_SPAN);
}

static bool ask(struct quota_block *block, struct rate quota, uint64_t cost, weir_time now)
{
    if (block->asking || now < block->ask_after) {
        return false;
    }
    double span = (double)span_of(block);
    double size = 2 * (double)block->taken * span / MAX((double)(now - block->asked_at), span);
    uint64_t max = quota.count / BLOCKS_IN_QUOTA;
    block->size = MAX(size < (double)max ? (uint64_t)size : max, cost);
    block->asking = true;
    return true;
}

bool quota_block_request(struct quota_block *block, struct rate quota, uint64_t cost, weir_time now)
{
    if (cost < block->needed) { /* the refusal was of more */
        block->ask_after = 0;
    }
    block->needed = cost;
    return ask(block, quota, cost, now);
}

bool quota_block_take(struct quota_block *block, struct rate quota, uint64_t cost, weir_time now)
{
    bool steady = now - block->taken_at < MIN_LIFETIME / 2;
    quota_add(&block->used, quota.period, (struct quota_use){now, cost});
    quota_expire(&block->used, quota.period, now);
    block->available -= MIN(cost, block->available);
    block->taken += cost;
    block->taken_at = now;
    block->needed = 0;
    bool low = block->available < cost || block->available <= block->booked.credits / 2;
    return steady && low && ask(block, quota, cost, now);
}

bool quota_block_flush(struct quota_block *block, bool closing, weir_time now)
{
    if (!closing && (block->asking || now < block->usable_until)) {
        return false;
    }
    bool has_news = !quota_block_is_idle(block) || (closing && block->waiting_since != 0);
    block->available = block->size = 0;
    if (closing) {
        block->needed = 0;
    }
    block->asking = has_news;
    return has_news;
}

void quota_block_settle(struct quota_block *block, struct rate quota, weir_time at, int64_t more)
{
    if (more > 0) {
        quota_add(&block->used, quota.period, (struct quota_use){at, (uint64_t)more});
        block->available -= MIN((uint64_t)more, block->available);
    } else {
        quota_add(&block->refunded, quota.period, (struct quota_use){at, (uint64_t)-more});
        block->ask_after = 0;
    }
}

void quota_block_send(struct quota_block *block, struct quota_exchange *exchange, weir_time now)
{
    block->available = quota_block_credits(block, now);
    exchange->used = block->used;
    exchange->refunded = block->refunded;
    exchange->booked = block->booked;
    exchange->in_hand = block->available;
    exchange->needed = block->needed;
    exchange->wanted = MAX(block->size > 0 ? MAX(block->size, block->needed) : 0, block->available);
    exchange->waiting_since = block->waiting_since;
    exchange->lifetime = MAX(2 * span_of(block), MIN_LIFETIME);
    block->used = block->refunded = (struct quota_log){0};
    block->taken = 0;
    block->asked_at = now;
    block->asking = true;
}

void quota_block_receive(struct quota_block *block, struct quota_exchange *exchange,
                         weir_duration max_wait, weir_time now)
{
    const struct quota_answer *answer = &exchange->answer;
    uint64_t spent = exchange->in_hand - MIN(block->available, exchange->in_hand);
    block->available = answer->granted - MIN(spent, answer->granted);
    block->usable_until = answer->granted > 0 ? answer->usable_until : 0;
    block->booked = answer->booked;
    block->round_trip = now - block->asked_at;
    block->waiting_since = answer->waiting_since;
    block->due = answer->due;
    block->left = answer->left;
    block->left_until = answer->left_until;
    weir_duration wait = answer->may_be_sooner ? span_of(block) / 2 : max_wait;
    bool refunded_since = block->refunded.count > 0;
    block->ask_after = refunded_since ? 0 : MIN(answer->due, now + wait);
    block->size = 0;
    block->asking = false;
    quota_free(&exchange->used);
    quota_free(&exchange->refunded);
}

void quota_block_fail(struct quota_block *block, struct quota_exchange *exchange, bool uncertain)
{
    weir_duration period = exchange->quota.period;
    quota_add_all(&block->used, period, &exchange->used, 0);
    if (uncertain) { /* nothing may be taken back twice */
        block->booked.credits = block->available = 0;
    } else {
        quota_add_all(&block->refunded, period, &exchange->refunded, 0);
    }
    quota_free(&exchange->used);
    quota_free(&exchange->refunded);
}

bool quota_block_is_idle(const struct quota_block *block)
{
    return !block->asking && block->booked.credits == 0 && block->used.count == 0 &&
           block->refunded.count == 0;
}

void quota_block_free(struct quota_block *block)
{
    quota_free(&block->used);
    quota_free(&block->refunded);
}
