#include "ratelimit/budget.h"

#include <math.h>
#include <stdlib.h>

#include "ratelimit/limit_sync.h"

/* A shared rate is asked for this long before the other limits will allow its use. */
#define REQUEST_LEAD WEIR_MILLIS(20)

struct budget *budget_new(const struct limit_sharing *sharing, const char *tag,
                          const struct limit *limit)
{
    enum remote_kind kind = remote_kind_of(sharing, limit->rate);
    struct buffer bucket = {0};
    bucket_of_tag(&bucket, tag, limit->name, kind);
    size_t size = bucket.size + strlen(limit->name) + 2;
    struct budget *budget = bucket.failed ? NULL : calloc(1, sizeof *budget + size);
    if (budget) {
        char *name = stpcpy(budget->names, bucket.data) + 1;
        stpcpy(name, limit->name);
        budget->name = name;
        budget->remote = (struct remote){.bucket = budget->names, .kind = kind};
        budget->remote.restoring = kind == REMOTE_LEVEL ? LEVEL_UNREAD : LEVEL_KNOWN;
        budget->gcra = gcra_of((struct rate){0}, 1);
        budget->bucket = bucket_full(&budget->gcra);
    }
    buffer_free(&bucket);
    if (budget && limit->rate.quota && !quota_prepare(&budget->log)) {
        free(budget);
        return NULL;
    }
    return budget;
}

void budget_free(struct budget *budget)
{
    quota_free(&budget->log);
    remote_free(&budget->remote);
    free(budget);
}

void budget_change(struct budget *budget, struct rate rate, struct limit_policy policy,
                   uint32_t tasks, uint64_t gather)
{
    uint32_t shares = policy.divided == DIVIDE_NEVER ? 1 : tasks;
    struct gcra gcra = gcra_of(rate, shares);
    bucket_convert(&budget->bucket, &budget->gcra, &gcra, MAX(gather, budget->depth));
    budget->gcra = gcra;
    budget->rate = budget->share = rate;
    budget->policy = policy;
    budget->is_plain = !rate.quota && !policy.stored;
    budget->max_cost = UINT64_MAX;
    if (rate.quota && rate.count > 0) {
        budget->share = quota_share(rate, shares);
        budget->max_cost = policy.stored ? rate.count : budget->share.count;
    }
}

void budget_fill_rest(struct budget *budget, uint64_t gather, weir_time now)
{
    if (budget->rate.quota) {
        quota_expire(&budget->log, budget->share.period, now);
    }
    remote_accrue(&budget->remote, MAX(gather, budget->depth), now);
}

bool budget_holds_rest(const struct budget *budget, uint64_t cost, weir_time now)
{
    return (!budget->rate.quota || quota_left(&budget->log, budget->share.count) >= cost) &&
           (!budget->policy.paid || remote_credits(&budget->remote, now) >= cost);
}

void budget_take_rest(struct budget *budget, uint64_t cost, weir_time now)
{
    if (budget->rate.quota) {
        quota_add(&budget->log, budget->share.period, (struct quota_use){now, cost});
    }
    if (budget->policy.stored) {
        remote_take(budget->sync, &budget->remote, cost, now);
        budget->gave_for_free = budget->gave_for_free || cost == 0;
    }
}

void budget_settle(struct budget *budget, weir_time charged_at, int64_t more, weir_time now)
{
    bucket_settle(&budget->bucket, &budget->gcra, more);
    if (budget->rate.quota) {
        quota_settle(&budget->log, budget->share.period, charged_at, more, now);
    }
    if (budget->policy.paid || (budget->policy.stored && budget->rate.quota)) {
        remote_settle(budget->sync, &budget->remote, charged_at, more, now);
    }
}

uint64_t budget_own_credits(const struct budget *budget, weir_time now)
{
    uint64_t credits = bucket_credits(&budget->bucket, &budget->gcra, now);
    return budget->rate.quota ? MIN(credits, quota_left(&budget->log, budget->share.count))
                              : credits;
}

uint64_t budget_credits(const struct budget *budget, weir_time now)
{
    uint64_t credits = budget_own_credits(budget, now);
    return budget->policy.paid ? MIN(credits, remote_credits(&budget->remote, now)) : credits;
}

weir_time budget_own_due(const struct budget *budget, uint64_t cost, weir_time now)
{
    weir_time due = bucket_due(&budget->bucket, &budget->gcra, gcra_units(&budget->gcra, cost));
    return budget->rate.quota ? MAX(due, quota_due(&budget->log, budget->share, cost, now)) : due;
}

weir_time budget_due(const struct budget *budget, uint64_t cost, weir_time now)
{
    weir_time due = budget_own_due(budget, cost, now);
    weir_time granted = budget->policy.paid ? remote_due(&budget->remote, cost, now) : now;
    return granted == NEVER ? due : MAX(due, granted);
}

weir_time budget_request(struct budget *budget, uint64_t cost, weir_time rest_due, weir_time now)
{
    struct remote *remote = &budget->remote;
    weir_time due = budget_own_due(budget, cost, now);
    if (!budget->policy.paid || due == NEVER || remote_credits(remote, now) >= cost) {
        return due;
    }
    /* A shared rate's credits are earned behind those of other processes, so it asks early. */
    weir_time ask_at = MAX(due, rest_due);
    if (remote->kind == REMOTE_SHARED_RATE && rest_due != NEVER) {
        ask_at = MAX(budget->bucket.at, rest_due - REQUEST_LEAD);
    }
    if (ask_at > now) {
        return ask_at;
    }
    double level = budget->rate.quota ? 0 : bucket_level(&budget->bucket, &budget->gcra);
    return remote_request(budget->sync, remote, cost, level, now);
}

double budget_afford(const struct budget *budget, weir_time until)
{
    const struct gcra *gcra = &budget->gcra;
    const struct bucket *bucket = &budget->bucket;
    if (until < bucket->at || gcra->count == 0 || budget_is_cut_off(budget)) {
        return 0;
    }
    if (budget->rate.quota) {
        uint64_t left = quota_left_at(&budget->log, budget->share, until);
        const struct quota_block *block = &budget->remote.block;
        if (budget->policy.paid && !budget->has_answer) {
            return 0; /* the store has yet to say what others have used */
        }
        if (budget->policy.paid && until < MAX(block->due, block->left_until)) {
            left = MIN(left, block->available + block->left);
        }
        return (double)left;
    }
    if (gcra->period == 0) {
        return INFINITY;
    }
    wide earned = ((wide)until - bucket->at) * gcra->count;
    return (double)(bucket->level + earned) / (double)gcra->period;
}

bool budget_is_cut_off(const struct budget *budget)
{
    return budget->policy.paid && limit_sync_is_down(budget->sync);
}
