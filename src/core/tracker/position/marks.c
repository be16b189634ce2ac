/* A segment's done marks: what is finished beyond its position, and the attempts of what is not.
 *
 * In a healthy flow the position passes each message before its mark is due, so none is written. */
#include <stdlib.h>

#include "core/tracker/position/state.h"

/* Room for a section's numbers, and for the marks of one entry. */
#define MAX_HEADER_SIZE 120
/* The most that `last - first` can be, since it is stored beside two bits for the kind. */
#define MAX_MARK_SPAN (UINT64_MAX >> 2)

/* What a lost segment had finished since its last write. */
struct unstored_marks {
    struct link link;
    struct segment_range range;
    int64_t epoch, position;
    uint64_t committed, sent; /* as in log_segment.marks */
    struct buffer bytes;
};

struct encoder {
    const struct run *run;
    struct buffer out;
    int64_t previous;
    struct mark pending; /* a row of unfinished positions that may yet grow */
    bool has_pending;
};

static void flush(struct encoder *encoder)
{
    if (encoder->has_pending) {
        mark_encode(&encoder->out, &encoder->previous, &encoder->pending);
        encoder->has_pending = false;
    }
}

static void put(struct encoder *encoder, struct mark mark)
{
    flush(encoder);
    encoder->pending = mark;
    encoder->has_pending = true;
}

static struct mark mark_of(const struct run *run, const struct entry *entry)
{
    const struct attempts *attempt = &entry->attempt;
    int64_t at = entry->message->position.at;
    struct mark mark = {.kind = MARK_UNFINISHED, .first = at, .last = at};
    if (attempt->failing || attempt->due > run->now) {
        mark.kind = MARK_ATTEMPTS;
        mark.failures = attempt->failures;
        mark.unproven = !attempt->has_failed || attempt->successes == run->successes;
        mark.due = attempt->due > run->now ? run_wall_millis(run, attempt->due) + 1 : 0;
        mark.failing_since = attempt->failing ? run_wall_millis(run, attempt->failing_since) : 0;
    }
    return mark;
}

static bool shares_position(const weir_message *message)
{
    return message->ordinal > 0 || (message->next && message->next->ordinal > 0);
}

/* Lists the finished messages among those that share the entry's position. */
static void put_members(struct encoder *encoder, const struct entry *entry)
{
    const struct fetch *fetch = &entry->page->fetch;
    int64_t at = entry->message->position.at;
    const weir_message *message = fetch->batch.first;
    if (entry->before != &fetch->after) {
        message = CONTAINER_OF(entry->before, weir_message, position)->next;
    }
    for (; message && message->position.at == at; message = message->next) {
        if (!message->entry || message->entry->stage == STAGE_GONE || message->entry->committing) {
            put(encoder, (struct mark){.kind = MARK_MEMBER,
                                       .first = at,
                                       .last = at,
                                       .digest = member_digest(message)});
        }
    }
}

static void put_entry(struct encoder *encoder, const struct entry *entry)
{
    struct mark mark = mark_of(encoder->run, entry);
    struct mark *pending = &encoder->pending;
    bool new_position = !encoder->has_pending || pending->last != mark.first;
    if (encoder->has_pending && pending->kind == MARK_UNFINISHED && mark.kind == MARK_UNFINISHED &&
        pending->last == entry->before->at &&
        (uint64_t)mark.last - (uint64_t)pending->first <= MAX_MARK_SPAN) {
        pending->last = mark.last;
    } else if (new_position || mark.kind == MARK_ATTEMPTS) {
        put(encoder, mark);
    }
    if (new_position && shares_position(entry->message)) {
        put_members(encoder, entry);
    }
}

/* Appends what this claim knows, and then what earlier ones knew beyond where it has read. If that
 * is too large, it says less. */
static void encode(const struct position_tracker *self, const struct log_segment *log,
                   size_t max_size, struct buffer *out)
{
    const struct segment *segment = &log->segment;
    struct encoder encoder = {.run = self->run};
    struct done_section own = {
        .range = segment->range, .high = segment->read.cursor.at, .anchor = segment->read.anchor};
    LIST_EACH (entry, &segment->unfinished, struct entry, in_segment) {
        if (entry->committing) {
            continue;
        }
        if (encoder.out.size + MAX_HEADER_SIZE > max_size) {
            own.high = entry->before->at;
            break;
        }
        put_entry(&encoder, entry);
    }
    flush(&encoder);
    own.encoded_marks = buffer_bytes(&encoder.out);
    if (segment->read.anchor.digest != 0) { /* else it has read nothing */
        done_section_encode(out, &own);
    }
    out->failed |= encoder.out.failed;
    buffer_free(&encoder.out);
    for (size_t i = 0; i < segment->read.marks.count; i++) {
        const struct done_section *earlier = &segment->read.marks.sections[i];
        if (earlier->high > own.high &&
            out->size + MAX_HEADER_SIZE + earlier->encoded_marks.size <= max_size) {
            done_section_encode(out, earlier);
        }
    }
}

bool marks_are_stale(const struct position_tracker *self, const struct log_segment *log)
{
    return self->config.keeps_marks && log->marks.due != NEVER &&
           log->marks.high > log->strategy.stored.at;
}

bool marks_are_due(struct position_tracker *self, struct log_segment *log)
{
    if (!marks_are_stale(self, log)) {
        log->marks.due = NEVER;
        return false;
    }
    if (!run_due(self->run, log->marks.due)) {
        return false;
    }
    if (log->marks.watched > log->strategy.stored.at) {
        return true;
    }
    log->marks.watched = log->marks.high;
    log->marks.due = self->run->now + marks_delay(self);
    run_due(self->run, log->marks.due);
    return false;
}

weir_bytes marks_take(struct position_tracker *self, struct log_segment *log, int64_t to,
                      weir_message *const *messages, size_t count, struct arena *arena)
{
    for (size_t i = 0; i < count; i++) {
        log->marks.high = MAX(log->marks.high, messages[i]->position.at);
    }
    if (!self->config.keeps_marks || log->marks.high <= to) {
        return (weir_bytes){0};
    }
    struct buffer out = {0};
    mark_committing(messages, count, true);
    encode(self, log, self->store ? SIZE_MAX : self->source->traits.max_marks_size, &out);
    mark_committing(messages, count, false);
    weir_bytes marks = out.failed ? (weir_bytes){0} : arena_copy(arena, buffer_bytes(&out));
    buffer_free(&out);
    log->marks.due = NEVER;
    if (!marks.data) {
        run_fail_no_memory(self->run);
    }
    log->marks.sent = bytes_hash(marks, 0);
    return marks;
}

void marks_written(struct position_tracker *self, struct log_segment *log, bool committed)
{
    if (committed) {
        log->marks.committed = log->marks.sent;
    } else {
        log->marks.due = self->run->now;
        log->marks.watched = log->marks.high;
    }
}

static struct unstored_marks *take_unstored(struct position_tracker *self, uint32_t id)
{
    LIST_EACH (unstored, &self->unstored_marks, struct unstored_marks, link) {
        if (unstored->range.id == id) {
            list_remove(&unstored->link);
            return unstored;
        }
    }
    return NULL;
}

static void free_unstored(struct unstored_marks *unstored)
{
    if (unstored) {
        buffer_free(&unstored->bytes);
        free(unstored);
    }
}

/* In a transaction nothing is finished until it is stored, so there is nothing to keep. Without
 * memory nothing is kept, which only repeats work. */
void marks_keep_unstored(struct position_tracker *self, struct log_segment *log)
{
    if (!self->store || self->config.transactional || self->config.manual) {
        return;
    }
    free_unstored(take_unstored(self, log->segment.range.id));
    struct unstored_marks *unstored = malloc(sizeof *unstored);
    if (!unstored) {
        return;
    }
    *unstored = (struct unstored_marks){.range = log->segment.range,
                                        .epoch = log->epoch,
                                        .position = log->strategy.stored.at,
                                        .committed = log->marks.committed,
                                        .sent = log->marks.sent};
    encode(self, log, SIZE_MAX, &unstored->bytes);
    list_append(&self->unstored_marks, &unstored->link);
}

void marks_free_unstored(struct position_tracker *self)
{
    LIST_EACH (unstored, &self->unstored_marks, struct unstored_marks, link) {
        free_unstored(unstored);
    }
}

/* They count a dead letter as finished, so they hold only if the store still has all that was
 * written to it. And they would undo a reset. */
static bool still_hold(const struct unstored_marks *unstored, const struct log_segment *log,
                       int64_t position, int64_t previous_epoch)
{
    uint64_t stored = log->marks.committed;
    return !unstored->bytes.failed && unstored->epoch == previous_epoch &&
           unstored->range.mask == log->segment.range.mask && unstored->position <= position &&
           (stored == unstored->committed || stored == unstored->sent);
}

void marks_load(struct position_tracker *self, struct log_segment *log, struct position position,
                weir_bytes stored, int64_t previous_epoch)
{
    struct segment *segment = &log->segment;
    struct unstored_marks *unstored = take_unstored(self, segment->range.id);
    struct buffer all = {0};
    log->marks.committed = log->marks.sent = bytes_hash(stored, 0);
    if (unstored && still_hold(unstored, log, position.at, previous_epoch)) {
        buffer_add(&all, buffer_bytes(&unstored->bytes));
        log->marks.due = self->run->now;
    }
    free_unstored(unstored);
    if (!self->config.manual && !self->source->traits.unrepeatable) {
        buffer_add(&all, stored);
    }
    weir_bytes bytes = all.failed ? (weir_bytes){0} : arena_copy(&log->arena, buffer_bytes(&all));
    buffer_free(&all);
    if (!bytes.data ||
        done_marks_decode(bytes, &log->arena, &segment->read.marks) == WEIR_NO_MEMORY) {
        run_fail_no_memory(self->run);
    }
    const struct done_section *highest = done_marks_highest(&segment->read.marks);
    if (!highest || highest->high <= position.at) {
        segment->read.marks = (struct done_marks){0};
        return;
    }
    log->marks.high = log->marks.watched = highest->high;
    /* A table's rows may change, and its reader has checks of its own. */
    segment->read.verifying =
        self->source->traits.shape != SHAPE_HASHED && highest->anchor.at > position.at;
    segment->read.scanned = position;
}
