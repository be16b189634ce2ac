/* Which segments this process reads.
 *
 * On each beat a survey renews the claims, and reports every segment and every live process. Each
 * process works out the same shares from that, sheds what is over its own, and claims what is free.
 * A partitioned source assigns the segments instead, and the store only fences them. */
#include "base/text.h"
#include "core/parts.h"

#define EAGER_SURVEY WEIR_MILLIS(500) /* while it is short of segments */
#define CLAIM_RETRY WEIR_MILLIS(200)
/* A store may make claims one by one, with the next renewal waiting behind them all. */
#define MOST_OPEN_CLAIMS 8

struct survey_errand {
    struct errand errand;
    struct survey survey;
    weir_time sent;
    struct renewal renewals[];
};

struct claim_errand {
    struct errand errand;
    struct claim claim;
    struct segment *segment;
};

weir_duration claims_beat(const struct engine *engine)
{
    return engine->settings->claim_timeout / 3;
}

static bool is_held(const struct segment *segment)
{
    return segment->state == SEGMENT_ACTIVE || segment->state == SEGMENT_DRAINING;
}

static void claimed(struct engine *engine, struct errand *errand)
{
    struct claim_errand *self = (struct claim_errand *)errand;
    struct claim *claim = &self->claim;
    struct segment *segment = self->segment;
    engine->claims.open--;
    store_answered(engine, &engine->claims.trouble, &claim->job);
    if (claim->job.outcome == OUTCOME_DONE) {
        segment->epoch = claim->epoch;
        segment->replay_until = claim->replay_until;
        segment->has_letters = claim->has_letters;
        segment->head_starts = claim->head_starts;
        segment->head_start_count = claim->head_start_count;
        segment->arena = claim->arena;
        errand->arena = NULL;
        log_line(engine->logger,
                 engine->traits->shape == SHAPE_SINGLE ? WEIR_LOG_DEBUG : WEIR_LOG_INFO,
                 "claimed segment %u at position %lld", segment->range.id,
                 (long long)claim->position.at);
        segment_activate(engine, segment, claim->position);
        if (engine->claims.wants_more && engine->claims.open == 0) {
            engine->claims.survey_at = engine->now;
        }
    } else {
        segment_free(engine, segment);
        engine->claims.settled_at = NEVER;
        engine->claims.claim_at = MAX(engine->now + CLAIM_RETRY, engine->claims.trouble.retry_at);
        engine->claims.survey_at = MIN(engine->claims.survey_at, engine->claims.claim_at);
    }
    errand_free(errand);
}

/* `start` is given for a segment that the source has assigned, or that no store knows of. */
static void acquire(struct engine *engine, struct segment_range range, const struct position *start)
{
    struct segment *segment = engine->deadline == NEVER ? segment_new(engine, range) : NULL;
    if (!segment) {
        return;
    }
    if (start && (engine->queue || !engine->parts.store)) {
        segment_activate(engine, segment, *start);
        return;
    }
    struct claim_errand *self =
        errand_new(engine, sizeof *self, offsetof(struct claim_errand, claim), claimed);
    if (!self) {
        segment_free(engine, segment);
        return;
    }
    self->errand.arena = &self->claim.arena;
    self->segment = segment;
    self->claim.range = range;
    self->claim.assigned = start != NULL;
    self->claim.position = start ? *start : (struct position){0};
    self->claim.replay_until = INT64_MIN;
    engine->claims.open++;
    engine->parts.store->ops->claim(engine->parts.store, &self->claim);
}

/* Deals the segments out like cards, passing over the processes that have their most. */
static size_t fair_share(const struct survey *survey)
{
    size_t left = survey->row_count;
    size_t share = 0;
    for (size_t round = 0, before = 0; left > 0 && left != before; round++) {
        before = left;
        for (size_t i = 0; i < survey->member_count && left > 0; i++) {
            if (survey->members[i] == AUTOMATIC || round < survey->members[i]) {
                left--;
                share += i == survey->self;
            }
        }
    }
    return share;
}

static size_t count_kept(const struct engine *engine)
{
    size_t count = 0;
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        count += segment->state <= SEGMENT_ACTIVE;
    }
    return count;
}

static void note_owner(struct engine *engine, const struct survey *survey, size_t kept)
{
    struct claims *claims = &engine->claims;
    const char *owner = NULL;
    bool unclaimed = false;
    for (size_t i = 0; i < survey->row_count; i++) {
        owner = owner ? owner : survey->rows[i].owner;
        unclaimed |= !survey->rows[i].owner && !segment_find(engine, survey->rows[i].range.id);
    }
    if (owner && kept == 0 && !*claims->owner) {
        log_info(engine->logger, "standing by: %s has the work of \"%s\"", owner,
                 engine->settings->name);
    }
    text_printable(claims->owner, sizeof claims->owner, bytes_of(kept == 0 ? owner : NULL));
    /* Whoever has or should have the rest may be dead, which shows only after a claim's time. */
    bool unsure = (owner || unclaimed) && engine->parts.store->claims_expire;
    weir_duration wait = unsure ? 4 * claims_beat(engine) + EAGER_SURVEY : 0;
    claims->settled_at = claims->wants_more ? NEVER : MIN(claims->settled_at, engine->now + wait);
}

static void balance(struct engine *engine, const struct survey *survey)
{
    size_t share = fair_share(survey);
    size_t kept = count_kept(engine);
    /* Each process starts at its own place in the list, so that few reach for the same segment. */
    size_t offset = survey->row_count * survey->self / MAX(survey->member_count, 1);
    engine->claims.wants_more = false;
    for (size_t i = 0; i < survey->row_count; i++) {
        const struct segment_row *row = &survey->rows[(offset + i) % survey->row_count];
        struct segment *segment = segment_find(engine, row->range.id);
        if (!segment && !row->owner && !row->wanted && kept < share) {
            engine->claims.wants_more = engine->claims.open >= MOST_OPEN_CLAIMS;
            if (!engine->claims.wants_more) {
                acquire(engine, row->range, NULL);
                kept++;
            }
        } else if (segment && segment->state == SEGMENT_ACTIVE &&
                   (row->wanted || kept > MAX(share, 1))) {
            log_info(engine->logger, "giving up segment %u, %s", row->range.id,
                     row->wanted ? "which is to be changed" : "to even out the shares");
            segment_drain(engine, segment);
            kept--;
        }
    }
    if (kept < MAX(share, 1)) {
        engine->claims.survey_at = MIN(engine->claims.survey_at, engine->now + EAGER_SURVEY);
    }
    note_owner(engine, survey, kept);
}

static void surveyed(struct engine *engine, struct errand *errand)
{
    struct survey_errand *self = (struct survey_errand *)errand;
    const struct survey *survey = &self->survey;
    struct claims *claims = &engine->claims;
    claims->surveying = false;
    store_answered(engine, &claims->trouble, &survey->job);
    if (survey->job.outcome != OUTCOME_DONE) {
        claims->survey_at =
            MIN(claims->survey_at, MAX(claims->trouble.retry_at, engine->now + CLAIM_RETRY));
        errand_free(errand);
        return;
    }
    for (size_t i = 0; i < survey->renewal_count; i++) {
        const struct renewal *renewal = &survey->renewals[i];
        struct segment *segment = segment_find(engine, renewal->segment);
        if (!segment || segment->epoch != renewal->epoch) {
            continue;
        }
        if (renewal->kept) {
            segment->renewed_at = self->sent;
        } else if (segment->state == SEGMENT_ACTIVE || !segment->writing) { /* or it released it */
            segment_lose(engine, segment, "its claim has passed to another process");
        }
    }
    if (engine->traits->shape != SHAPE_PARTITIONED && engine->deadline == NEVER) {
        balance(engine, survey);
    }
    errand_free(errand);
}

static void survey(struct engine *engine)
{
    size_t size = sizeof(struct survey_errand) + engine->segments.count * sizeof(struct renewal);
    struct survey_errand *self =
        errand_new(engine, size, offsetof(struct survey_errand, survey), surveyed);
    if (!self) {
        return;
    }
    self->errand.arena = &self->survey.arena;
    self->survey.renewals = self->renewals;
    self->sent = engine->now;
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        if (is_held(segment)) {
            self->renewals[self->survey.renewal_count++] =
                (struct renewal){segment->range.id, segment->epoch, false};
        }
    }
    engine->claims.surveying = true;
    engine->claims.survey_at = engine->now + claims_beat(engine);
    engine->parts.store->ops->survey(engine->parts.store, &self->survey);
}

static void keep_claims(struct engine *engine)
{
    if (!engine->claims.surveying && engine_due(engine, engine->claims.survey_at)) {
        survey(engine);
    }
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        weir_time expiry = time_after(segment->renewed_at, engine->settings->claim_timeout);
        if (engine->parts.store->claims_expire && is_held(segment) && engine_due(engine, expiry)) {
            segment_lose(engine, segment, "its claim could not be renewed within claim-timeout");
        }
    }
}

static bool is_assigned(const struct assignment *assignment, uint32_t id)
{
    for (size_t i = 0; i < assignment->count; i++) {
        if (assignment->segments[i].segment == id) {
            return true;
        }
    }
    return false;
}

/* Returns true once the segment is no longer in the way of its next reader. */
static bool surrender(struct engine *engine, struct segment *segment)
{
    segment->drain_by =
        MIN(segment->drain_by, time_after(engine->now, engine->settings->stop_timeout));
    if (engine->parts.source->assignment.lost) {
        segment_lose(engine, segment, "the group has given it to another member");
    } else if (engine_due(engine, segment->drain_by)) {
        segment_lose(engine, segment, "its deliveries outlasted stop-timeout in a rebalance");
        segment->bookmarked = INT64_MAX;
    }
    segment_drain(engine, segment);
    return segment->state == SEGMENT_LOST;
}

static size_t count_active(const struct engine *engine)
{
    size_t count = 0;
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        count += segment->state == SEGMENT_ACTIVE;
    }
    return count;
}

static void follow_assignment(struct engine *engine)
{
    struct source *source = engine->parts.source;
    const struct assignment *assignment = &source->assignment;
    struct claims *claims = &engine->claims;
    bool carried_out = true;
    if (claims->settled_at == 0 && claims->generation == assignment->generation &&
        !assignment->settling && count_active(engine) == assignment->count) {
        return;
    }
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        if (!is_assigned(assignment, segment->range.id)) {
            carried_out &= surrender(engine, segment);
        }
    }
    for (size_t i = 0; i < assignment->count; i++) {
        const struct assigned *wanted = &assignment->segments[i];
        if (claims->open < MOST_OPEN_CLAIMS && !segment_find(engine, wanted->segment) &&
            engine_due(engine, claims->claim_at)) {
            acquire(engine, (struct segment_range){wanted->segment, 0}, &wanted->start);
        }
        const struct segment *segment = segment_find(engine, wanted->segment);
        carried_out &= segment && segment->state == SEGMENT_ACTIVE;
    }
    bool settled = carried_out && assignment->generation > 0 && !assignment->settling;
    claims->settled_at = settled ? 0 : NEVER;
    if (carried_out && claims->generation != assignment->generation) {
        claims->generation = assignment->generation;
        engine->next = engine->now; /* the source may have another assignment at once */
        source->ops->assigned(source, claims->generation);
    }
}

void claims_turn(struct engine *engine)
{
    bool stored = engine->parts.store && !engine->queue;
    if (stored) {
        keep_claims(engine);
    }
    if (engine->traits->shape == SHAPE_PARTITIONED) {
        follow_assignment(engine);
    } else if (!stored && engine->claims.tenures == 0) {
        acquire(engine, (struct segment_range){0, 0}, &engine->parts.start);
        engine->claims.settled_at = 0;
    }
}
