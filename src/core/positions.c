/* Storing a segment's position and its dead letters. A segment has one write under way at most.
 *
 * A transactional batch carries its own position. Otherwise a record stores it: soon after messages
 * were handled, at once for the strategy's pending work, and on the beat when only ignored messages
 * have moved it. It never moves back. */
#include "core/parts.h"

#define WRITE_GAP WEIR_MILLIS(20)
#define BOOKMARK_GAP WEIR_MILLIS(200)
#define MIRROR_GAP WEIR_SECONDS(1)
#define MOST_LETTERS_AT_ONCE 1000

struct record_errand {
    struct errand errand;
    struct record record;
    struct segment *segment;
    struct letter letters[];
};

struct bookmark_errand {
    struct errand errand;
    struct bookmark bookmark;
    struct segment *segment;
};

struct position positions_consumed(const struct segment *segment)
{
    LIST_EACH (held, &segment->unfinished, struct held, in_segment) {
        if (!held->committing) {
            return *held->before;
        }
    }
    return segment->cursor;
}

static struct progress progress_to(const struct segment *segment, struct position to)
{
    const struct position *from = &segment->strategy.stored;
    return (struct progress){true, segment->range.id, segment->epoch, *from,
                             to.at > from->at ? to : *from};
}

/* A transactional lane stands still while its segment is being written. */
static void set_writing(struct engine *engine, struct segment *segment, bool writing)
{
    const struct held *first = LIST_FIRST_OF(&segment->unfinished, struct held, in_segment);
    segment->writing = writing;
    segment->written_at = engine->now;
    if (first && first->lane) {
        lanes_review(engine, first->lane);
    }
}

static void mark_flight(const struct flight *flight, bool committing)
{
    for (uint32_t i = 0; i < flight->end; i++) {
        flight->messages[i]->held->committing = committing;
    }
}

void positions_join(struct engine *engine, struct flight *flight)
{
    struct segment *segment = flight->segment;
    struct strategy *strategy = &segment->strategy;
    mark_flight(flight, true);
    struct position consumed = positions_consumed(segment);
    mark_flight(flight, false);
    strategy->ops->contribute_batch_resources(strategy, &flight->delivery, &consumed);
    if (engine->transactional) {
        flight->delivery.progress =
            progress_to(segment, strategy->ops->batch_commit(strategy, &consumed));
        set_writing(engine, segment, true);
    }
}

void positions_written(struct engine *engine, struct segment *segment,
                       const struct progress *progress, bool committed)
{
    if (committed && progress->present) {
        segment->strategy.stored = progress->to;
        trouble_clear(engine, &engine->store_trouble);
    }
    set_writing(engine, segment, false);
}

static void hand_back_letters(struct engine *engine, struct segment *segment)
{
    LIST_EACH (held, &segment->letters, struct held, in_line) {
        ledger_hand_back(engine, held, 0);
    }
}

static void record_failed(struct engine *engine, struct segment *segment, const struct job *job)
{
    segment->handled = true;
    if (job->outcome == OUTCOME_FATAL) {
        segment_drain(engine, segment);
        hand_back_letters(engine, segment);
    }
    if (engine->queue && job->outcome == OUTCOME_FENCED) {
        trouble_note(engine, &engine->store_trouble, &job->error); /* writing twice is safe */
    } else if (!engine->queue && job->outcome != OUTCOME_AGAIN) {
        segment_lose(engine, segment, job->outcome == OUTCOME_FENCED ? job->error.message : NULL);
    }
}

static void recorded(struct engine *engine, struct errand *errand)
{
    struct record_errand *self = (struct record_errand *)errand;
    struct segment *segment = self->segment;
    const struct record *record = &self->record;
    bool done = record->job.outcome == OUTCOME_DONE;
    positions_written(engine, segment, &record->progress, done && letters_fitted(record));
    if (record->release && (done || segment->state == SEGMENT_LOST)) {
        segment->state = SEGMENT_RELEASED;
    } else if (done) {
        letters_recorded(engine, segment, record);
    } else {
        record_failed(engine, segment, &record->job);
    }
    if (done || segment->state != SEGMENT_RELEASED) {
        store_answered(engine, &engine->store_trouble, &record->job);
    }
    errand_free(errand);
}

static struct record *record_new(struct engine *engine, struct segment *segment, size_t letters)
{
    size_t size = sizeof(struct record_errand) + letters * sizeof(struct letter);
    struct record_errand *self =
        errand_new(engine, size, offsetof(struct record_errand, record), recorded);
    if (!self) {
        return NULL;
    }
    self->segment = segment;
    self->record.letters = self->letters;
    self->record.letter_count = letters;
    return &self->record;
}

static void record_send(struct engine *engine, struct segment *segment, struct record *record)
{
    segment->handled = false;
    set_writing(engine, segment, true);
    engine->parts.store->ops->record(engine->parts.store, record);
}

static void write_letters(struct engine *engine, struct segment *segment)
{
    struct strategy *strategy = &segment->strategy;
    struct record *record =
        record_new(engine, segment, MIN(segment->letters.count, MOST_LETTERS_AT_ONCE));
    if (!record) {
        return;
    }
    struct link *link = segment->letters.first;
    for (size_t i = 0; i < record->letter_count; i++, link = link->next) {
        struct held *held = CONTAINER_OF(link, struct held, in_line);
        record->letters[i] = (struct letter){held->message, held->follower, LETTER_FITS};
        held->committing = true;
    }
    if (engine->queue) {
        record->seen = engine->transactional;
    } else {
        struct position consumed = positions_consumed(segment);
        record->progress = progress_to(segment, strategy->ops->batch_commit(strategy, &consumed));
    }
    for (size_t i = 0; i < record->letter_count; i++) {
        record->letters[i].message->held->committing = false;
    }
    record_send(engine, segment, record);
}

static void write_position(struct engine *engine, struct segment *segment, struct position to,
                           bool release)
{
    struct progress progress = progress_to(segment, to);
    if (!engine->parts.store) {
        segment->strategy.stored = progress.to;
        segment->written_at = engine->now;
        segment->state = release ? SEGMENT_RELEASED : segment->state;
        return;
    }
    struct record *record = record_new(engine, segment, 0);
    if (record) {
        record->progress = progress;
        record->release = release;
        record_send(engine, segment, record);
    }
}

static void write_if_due(struct engine *engine, struct segment *segment)
{
    struct strategy *strategy = &segment->strategy;
    if (segment->cursor.at <= strategy->stored.at) {
        segment->handled = false;
        return;
    }
    bool soon = segment->handled || !engine->parts.store;
    if (!engine_due(engine, segment->written_at + (soon ? WRITE_GAP : claims_beat(engine))) &&
        !strategy->ops->has_pending_work(strategy, &segment->cursor)) {
        return;
    }
    struct position consumed = positions_consumed(segment);
    struct position to = strategy->ops->batch_commit(strategy, &consumed);
    if (to.at > strategy->stored.at) {
        write_position(engine, segment, to, false);
    }
    segment->handled = false;
}

static void bookmarked(struct engine *engine, struct errand *errand)
{
    struct bookmark_errand *self = (struct bookmark_errand *)errand;
    const struct job *job = &self->bookmark.job;
    struct segment *segment = self->segment;
    segment->bookmarking = false;
    segment->jobs--;
    if (job->outcome == OUTCOME_DONE || engine->parts.store) { /* a mirror may fail */
        segment->bookmarked = MAX(segment->bookmarked, self->bookmark.position.at);
    } else if (job->outcome == OUTCOME_AGAIN) {
        log_warning(engine->logger, "%s; trying again", job->error.message);
    } else {
        if (job->outcome == OUTCOME_FATAL) {
            engine_fail(engine, &job->error);
        }
        segment_lose(engine, segment, job->outcome == OUTCOME_FENCED ? job->error.message : NULL);
        segment->bookmarked = INT64_MAX;
    }
    segment->bookmark_failed = job->outcome != OUTCOME_DONE;
    errand_free(errand);
}

bool positions_unbookmarked(const struct engine *engine, const struct segment *segment)
{
    return engine->traits->shape == SHAPE_PARTITIONED &&
           segment->bookmarked < segment->strategy.stored.at;
}

static void bookmark_if_due(struct engine *engine, struct segment *segment)
{
    bool last = segment->state == SEGMENT_RELEASED && !segment->bookmark_failed;
    weir_duration gap = last ? 0 : engine->parts.store ? MIRROR_GAP : BOOKMARK_GAP;
    if (segment->bookmarking || !positions_unbookmarked(engine, segment) ||
        !engine_due(engine, segment->bookmarked_at + gap)) {
        return;
    }
    struct bookmark_errand *self =
        errand_new(engine, sizeof *self, offsetof(struct bookmark_errand, bookmark), bookmarked);
    if (self) {
        self->segment = segment;
        self->bookmark.segment = segment->range.id;
        self->bookmark.position = segment->strategy.stored;
        segment->bookmarking = true;
        segment->bookmarked_at = engine->now;
        segment->jobs++;
        engine->parts.source->ops->bookmark(engine->parts.source, &self->bookmark);
    }
}

static void write_next(struct engine *engine, struct segment *segment)
{
    struct strategy *strategy = &segment->strategy;
    bool too_late =
        segment->letters.first && engine->phase > PHASE_STOPPING && engine->store_trouble.count > 0;
    if (too_late) {
        weir_error error;
        error_format(&error, WEIR_TIMEOUT,
                     "dead letters could not be stored, and will come again: %s",
                     engine->store_trouble.error.message);
        engine_fail(engine, &error);
    }
    if (segment->state >= SEGMENT_LOST || too_late) {
        hand_back_letters(engine, segment);
    }
    bool quiet = segment->out == 0 && segment->jobs == 0;
    if (segment->state == SEGMENT_LOST && quiet) {
        write_position(engine, segment, strategy->stored, true); /* in case the claim stands */
    }
    if (segment->state >= SEGMENT_LOST || !engine_due(engine, engine->store_trouble.retry_at)) {
        return;
    }
    if (segment->letters.first) {
        write_letters(engine, segment);
    } else if (engine->queue) {
        return;
    } else if (segment->state == SEGMENT_DRAINING && quiet) {
        struct position consumed = positions_consumed(segment);
        write_position(engine, segment, strategy->ops->segment_released(strategy, &consumed), true);
    } else {
        write_if_due(engine, segment);
    }
}

bool positions_turn(struct engine *engine, struct segment *segment)
{
    if (!segment->writing) {
        write_next(engine, segment);
    }
    bookmark_if_due(engine, segment);
    if (segment->writing || segment->jobs > 0) {
        return false;
    }
    if (engine->queue) {
        return segment->state != SEGMENT_ACTIVE && !segment->unfinished.first;
    }
    return segment->state == SEGMENT_RELEASED && !positions_unbookmarked(engine, segment);
}
