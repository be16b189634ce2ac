#include "core/tracker/shares.h"

#include "base/text.h"

/* Gives each process a segment in rotation, passing over those that have their `max-segments`. */
static size_t fair_share(const struct heartbeat *heartbeat)
{
    size_t left = heartbeat->row_count;
    size_t share = 0;
    for (size_t round = 0, before = 0; left > 0 && left != before; round++) {
        before = left;
        for (size_t i = 0; i < heartbeat->member_count && left > 0; i++) {
            if (heartbeat->members[i] != AUTOMATIC && round >= heartbeat->members[i]) {
                continue;
            }
            left--;
            if (i == heartbeat->self) {
                share++;
            }
        }
    }
    return share;
}

static void note_other_owners(const struct claimant *self, const struct heartbeat *heartbeat,
                              bool wants_more)
{
    struct tracker *tracker = self->tracker;
    const struct run *run = tracker->context.run;
    const char *owner = NULL;
    bool unclaimed = false;
    for (size_t i = 0; i < heartbeat->row_count; i++) {
        const struct segment_row *row = &heartbeat->rows[i];
        if (!owner) {
            owner = row->owner;
        }
        if (!row->owner && self->state_of(tracker, row->range.id) == SEGMENT_RELEASED) {
            unclaimed = true;
        }
    }
    if (owner && self->kept == 0 && !*tracker->standing_by_for) {
        log_info(run->logger, "standing by: %s has the work of \"%s\"", owner, self->name);
    }
    text_printable(tracker->standing_by_for, sizeof tracker->standing_by_for,
                   bytes_of(self->kept == 0 ? owner : NULL));
    /* The process that has the other segments, or should claim them, may be dead. That shows only
     * once its claims have expired. */
    bool unsure = (owner || unclaimed) && tracker->context.store->claims_expire;
    weir_duration wait = unsure ? 4 * self->heartbeat_interval + EAGER_HEARTBEAT : 0;
    tracker->balanced_at = wants_more ? NEVER : MIN(tracker->balanced_at, run->now + wait);
}

struct balance shares_balance(struct claimant claimant, const struct heartbeat *heartbeat)
{
    struct tracker *tracker = claimant.tracker;
    const struct run *run = tracker->context.run;
    struct balance result = {.heartbeat_by = NEVER};
    size_t share = fair_share(heartbeat);
    /* Each process starts at its own place in the list, so that few reach for the same segment. */
    size_t offset = heartbeat->row_count * heartbeat->self / MAX(heartbeat->member_count, 1);
    for (size_t i = 0; i < heartbeat->row_count; i++) {
        const struct segment_row *row = &heartbeat->rows[(offset + i) % heartbeat->row_count];
        enum segment_state state = claimant.state_of(tracker, row->range.id);
        if (state == SEGMENT_RELEASED && !row->owner && !row->wanted && claimant.kept < share) {
            result.wants_more = claimant.open_claims >= MAX_OPEN_CLAIMS;
            if (!result.wants_more) {
                claimant.acquire(tracker, row->range);
                claimant.open_claims++;
                claimant.kept++;
            }
        } else if (state == SEGMENT_ACTIVE && (row->wanted || claimant.kept > MAX(share, 1))) {
            log_info(run->logger, "giving up segment %u, %s", row->range.id,
                     row->wanted ? "which is to be changed" : "to even out the shares");
            claimant.drain(tracker, row->range.id);
            claimant.kept--;
        }
    }
    if (claimant.kept < MAX(share, 1)) {
        result.heartbeat_by = run->now + EAGER_HEARTBEAT;
    }
    note_other_owners(&claimant, heartbeat, result.wants_more);
    return result;
}
