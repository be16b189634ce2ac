#include "ratelimit/remote.h"

#include "ratelimit/limit_sync.h"

void remote_set(struct remote *remote, struct rate rate, uint32_t tasks, bool follows)
{
    remote->rate = rate;
    remote->gcra = gcra_of(rate, remote->kind == REMOTE_LEVEL ? tasks : 1);
    remote->declared = !(follows && rate.quota);
    remote->block.ask_after = 0;
    if (!rate.quota) {
        remote->params = (struct bucket_params){.rate = gcra_rate(&remote->gcra),
                                                .burst = gcra_burst(&remote->gcra),
                                                .stamp = follows ? STAMP_OF_FOLLOWER : 0};
    }
}

void remote_accrue(struct remote *remote, uint64_t keep, weir_time now)
{
    if (remote->kind != REMOTE_QUOTA) {
        reservation_accrue(&remote->reservation, keep, now);
    }
}

uint64_t remote_credits(const struct remote *remote, weir_time now)
{
    return remote->kind == REMOTE_QUOTA ? quota_block_credits(&remote->block, now)
                                        : reservation_credits(&remote->reservation, now);
}

weir_time remote_due(const struct remote *remote, uint64_t cost, weir_time now)
{
    if (remote->kind != REMOTE_QUOTA) {
        return reservation_due(&remote->reservation, cost, now);
    }
    const struct quota_block *block = &remote->block;
    if (quota_block_credits(block, now) >= cost) {
        return now;
    }
    return block->asking && block->due <= now ? NEVER : MAX(block->due, now);
}

weir_time remote_request(struct limit_sync *sync, struct remote *remote, uint64_t cost,
                         double level, weir_time now)
{
    if (remote->kind == REMOTE_QUOTA) {
        if (quota_block_request(&remote->block, remote->rate, cost, now)) {
            limit_sync_post(sync, remote);
        }
        return remote->block.asking ? NEVER : remote->block.ask_after;
    }
    struct reservation *reservation = &remote->reservation;
    if (reservation_request(reservation, &remote->gcra, cost, now)) {
        remote->ceiling = level - (double)(reservation->available + reservation->requested);
        limit_sync_post(sync, remote);
    }
    return reservation_due(reservation, cost, now);
}

void remote_take(struct limit_sync *sync, struct remote *remote, uint64_t cost, weir_time now)
{
    if (remote->kind != REMOTE_QUOTA) {
        remote->reservation.available -= MIN(cost, remote->reservation.available);
    } else if (cost > 0 && quota_block_take(&remote->block, remote->rate, cost, now)) {
        limit_sync_post(sync, remote);
    }
}

void remote_settle(struct limit_sync *sync, struct remote *remote, weir_time charged_at,
                   int64_t more, weir_time now)
{
    if (remote->kind == REMOTE_QUOTA) {
        quota_block_settle(&remote->block, remote->rate, charged_at, more);
    } else if (remote->kind == REMOTE_SHARED_RATE) {
        reservation_settle(&remote->reservation, more);
        remote_request(sync, remote, 0, 0, now);
    }
}

bool remote_is_asking(const struct remote *remote)
{
    return remote->reservation.requested > 0 || remote->block.asking;
}

uint64_t remote_quota_left(const struct remote *remote, weir_time now)
{
    return now < remote->block.due ? quota_block_credits(&remote->block, now) : UINT64_MAX;
}

void remote_restore(struct remote *remote, struct bucket *bucket, const struct gcra *gcra)
{
    if (remote->restoring == LEVEL_READ && gcra->period > 0) {
        bucket_lower(bucket, gcra, remote->level);
        remote->restoring = LEVEL_KNOWN;
    }
}

void remote_pause(struct limit_sync *sync, struct remote *remote, weir_time until)
{
    if (until > remote->pause_to_send) {
        remote->pause_to_send = until;
        limit_sync_post(sync, remote);
    }
}

void remote_resume(struct limit_sync *sync, struct remote *remote, weir_time now)
{
    remote->pause_to_send = remote->block.ask_after = 0;
    remote->ends_pause = true;
    remote_note_pause(remote, 0, now);
    limit_sync_post(sync, remote);
}

void remote_flush(struct limit_sync *sync, struct remote *remote, bool closing, weir_time now)
{
    if (remote->kind == REMOTE_QUOTA && quota_block_flush(&remote->block, closing, now)) {
        limit_sync_post(sync, remote);
    }
}

bool remote_is_idle(const struct remote *remote, weir_time now)
{
    return !remote_is_busy(remote) && reservation_is_idle(&remote->reservation, now) &&
           quota_block_is_idle(&remote->block);
}

void remote_free(struct remote *remote)
{
    quota_block_free(&remote->block);
    quota_free(&remote->seen);
}
