#include "core/dispatcher/outage.h"

#include <string.h>

static void note_key(struct evidence *evidence, uint64_t key)
{
    for (uint32_t i = 0; i < evidence->key_count; i++) {
        if (evidence->keys[i] == key) {
            return;
        }
    }
    if (key != 0 && evidence->key_count < OUTAGE_KEYS) {
        evidence->keys[evidence->key_count++] = key;
    }
}

void outage_note_failure(struct outage *outage, struct first_failure failure)
{
    struct evidence *evidence = &outage->evidence;
    evidence->failures++;
    evidence->behind += failure.behind;
    evidence->ungrouped = evidence->ungrouped || !failure.grouped;
    evidence->denied = evidence->denied || failure.denied;
    note_key(evidence, failure.key);
}

bool outage_judge(struct outage *outage, bool exhausted)
{
    const struct evidence *evidence = &outage->evidence;
    bool many_keys = evidence->key_count >= OUTAGE_KEYS;
    if (outage->threshold == 0) {
        return false;
    }
    if (evidence->failures >= outage->threshold && (evidence->ungrouped || many_keys)) {
        outage->declared = true;
    }
    if (exhausted && evidence->failures + evidence->behind >= outage->threshold &&
        (many_keys || (evidence->denied && evidence->ungrouped))) {
        outage->declared = true;
    }
    return outage->declared;
}

static bool is_in_span(const struct outage *outage)
{
    return outage->span_count > 0 && outage->spans[outage->span_count - 1].to == NEVER;
}

void outage_begin_span(struct outage *outage, weir_time now)
{
    struct span *spans = outage->spans;
    if (is_in_span(outage)) {
        return;
    }
    if (outage->span_count == MAX_OUTAGES_KEPT) { /* the oldest two become one, as long as both */
        spans[1].from -= spans[0].to - spans[0].from;
        memmove(spans, spans + 1, --outage->span_count * sizeof *spans);
    }
    spans[outage->span_count++] = (struct span){.from = now, .to = NEVER};
}

void outage_end_span(struct outage *outage, weir_time now)
{
    if (is_in_span(outage)) {
        outage->spans[outage->span_count - 1].to = now;
    }
}

weir_duration outage_healthy_time(const struct outage *outage, weir_time from, weir_time to)
{
    weir_duration healthy = to - from;
    for (size_t i = 0; i < outage->span_count; i++) {
        const struct span *span = &outage->spans[i];
        healthy -= MAX(MIN(span->to, to) - MAX(span->from, from), 0);
    }
    return healthy;
}
