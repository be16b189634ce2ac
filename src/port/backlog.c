#include "port/backlog.h"

#include <assert.h>

void backlog_pass_marks(struct segment_place *place, const struct done_section *section)
{
    if (section && section->high > place->read && section->range.mask == place->range.mask) {
        place->unfinished += done_section_count_unfinished(section, place->read);
        place->read = section->high;
    }
}

int64_t backlog_total(const struct backlog_query *query)
{
    if (query->messages < 0) {
        return BACKLOG_UNKNOWN;
    }
    uint64_t total = (uint64_t)query->messages;
    for (size_t i = 0; i < query->segment_count; i++) {
        total += query->segments[i].unfinished;
    }
    return (int64_t)MIN(total, INT64_MAX);
}

const struct position *backlog_lowest_done(const struct backlog_query *query)
{
    assert(query->segment_count > 0);
    const struct position *lowest = &query->segments[0].done;
    for (size_t i = 1; i < query->segment_count; i++) {
        if (query->segments[i].done.at < lowest->at) {
            lowest = &query->segments[i].done;
        }
    }
    return lowest;
}

/* Keeps every second sample. A message is then dated by a later one, and so is never made older. */
static void thin_out(struct arrivals *arrivals, int64_t now)
{
    arrivals->count /= 2;
    for (size_t i = 1; i < arrivals->count; i++) {
        arrivals->samples[i] = arrivals->samples[2 * i];
    }
    arrivals->gap = (now - arrivals->samples[1].seen_at) / (int64_t)arrivals->count;
}

int64_t arrivals_note(struct arrivals *arrivals, int64_t done, int64_t end, int64_t now)
{
    struct arrival *samples = arrivals->samples;
    if (arrivals->count == 0 || end < samples[arrivals->count - 1].end) {
        *arrivals = (struct arrivals){.samples = {{.end = end}}, .count = 1};
        return 0;
    }
    size_t passed = 0;
    while (passed + 1 < arrivals->count && samples[passed].end <= done) {
        passed++;
    }
    arrivals->count -= passed;
    memmove(samples, samples + passed, arrivals->count * sizeof *samples);
    if (samples[0].end <= done) {
        *arrivals = (struct arrivals){.samples = {{.end = end, .seen_at = now}}, .count = 1};
        return end > done ? now : 0;
    }
    if (arrivals->count == ARRIVAL_SAMPLES) {
        thin_out(arrivals, now);
    }
    const struct arrival *last = &samples[arrivals->count - 1];
    if (end > last->end && now - last->seen_at >= arrivals->gap) {
        samples[arrivals->count++] = (struct arrival){.end = end, .seen_at = now};
    }
    return samples[0].seen_at;
}
