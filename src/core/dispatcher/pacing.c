#include <assert.h>
#include <stdlib.h>

#include "core/dispatcher/state.h"

/* A key that is forgotten too soon is asked again with one request. */
#define MAX_KEYS 10000
#define KEY_MEMORY WEIR_SECONDS(60) /* past its last reset */
#define REFUSAL_SLACK WEIR_MILLIS(20)

static void forget(struct pacing *pacing, struct announced_scope *scope)
{
    announced_limits_free(&scope->limits);
    list_remove(&scope->link);
    map_remove(&pacing->by_key, &scope->in_map);
    free(scope);
}

void pacing_free(struct pacing *pacing)
{
    LIST_EACH (scope, &pacing->keys, struct announced_scope, link) {
        forget(pacing, scope);
    }
    map_free(&pacing->by_key);
    announced_limits_free(&pacing->overall.limits);
}

void pacing_forget_announcements(struct dispatcher *self, weir_bytes key)
{
    struct announced_scope *scope = &self->pacing.overall;
    if (key.size > 0) {
        struct map_entry *found =
            map_find(&self->pacing.by_key, (weir_bytes){0}, bytes_hash(key, 0));
        scope = found ? CONTAINER_OF(found, struct announced_scope, in_map) : NULL;
    }
    if (scope) {
        announced_limits_free(&scope->limits);
    }
}

static bool has_own_scope(const struct dispatcher *self, const struct entry *entry)
{
    return self->config.has_limit_key && entry->limit_key.size > 0;
}

static struct announced_scope *find_scope(struct dispatcher *self, const struct entry *entry)
{
    if (!has_own_scope(self, entry)) {
        return &self->pacing.overall;
    }
    struct map_entry *found =
        map_find(&self->pacing.by_key, (weir_bytes){0}, entry_group_hash(entry));
    return found ? CONTAINER_OF(found, struct announced_scope, in_map) : NULL;
}

/* NULL without memory, and then the key goes unpaced. */
static struct announced_scope *add_scope(struct pacing *pacing, uint64_t hash, weir_time now)
{
    LIST_EACH (oldest, &pacing->keys, struct announced_scope, link) {
        if (oldest->limits.running > 0) {
            continue;
        }
        if (announced_limits_expiry(&oldest->limits) + KEY_MEMORY > now &&
            pacing->keys.count < MAX_KEYS) {
            break;
        }
        forget(pacing, oldest);
    }
    struct announced_scope *scope = calloc(1, sizeof *scope);
    if (!scope) {
        return NULL;
    }
    scope->in_map.hash = hash;
    if (!map_add(&pacing->by_key, &scope->in_map)) {
        free(scope);
        return NULL;
    }
    return scope;
}

static bool hold_until(struct dispatcher *self, enum pacing_hold why, weir_time until)
{
    run_due(self->run, until);
    self->hold = WEIR_HOLD_RECEIVER;
    self->pacing.hold = why;
    return false;
}

bool pacing_lets_start(struct dispatcher *self)
{
    const struct pacing *pacing = &self->pacing;
    weir_time now = self->run->now;
    weir_time due = NEVER;
    if (pacing->learned.concurrency > 0 && count_running(self) >= pacing->learned.concurrency) {
        return hold_until(self, HELD_BY_LOAD, NEVER);
    }
    if (!learned_limits_allow(&pacing->learned, now, &due)) {
        return hold_until(self, HELD_BY_RATE, due);
    }
    if (!self->config.sink->traits.announces_limits || self->config.has_limit_key) {
        return true;
    }
    due = announced_limits_due(&pacing->overall.limits);
    return due <= now || hold_until(self, HELD_BY_HEADERS, due);
}

weir_time pacing_key_due(struct dispatcher *self, const struct entry *entry)
{
    const struct announced_scope *scope =
        self->config.has_limit_key ? find_scope(self, entry) : NULL;
    return scope ? announced_limits_due(&scope->limits) : 0;
}

bool pacing_lets_entry(struct dispatcher *self, struct entry *entry)
{
    weir_time due = pacing_key_due(self, entry);
    if (due <= self->run->now) {
        return true;
    }
    struct announced_scope *scope = find_scope(self, entry);
    assert(scope);
    scope->holds_group = true;
    scheduler_throttle(self->config.scheduler, entry, due);
    return false;
}

void pacing_note_start(struct dispatcher *self, struct active_delivery *active)
{
    struct pacing *pacing = &self->pacing;
    const struct sink_traits *sink = &self->config.sink->traits;
    weir_time now = self->run->now;
    if (pacing->learned.pace.rate > 0 && !pacing->learned.run.is_long) {
        breaker_expect_refusal_by(&self->breaker, now + 2 * pacing->refusal_time + REFUSAL_SLACK);
    }
    uint32_t weight = sink->grouping == GROUP_CHUNK ? active->end : 1;
    active->paced = (struct paced_delivery){
        .call = learned_limits_started(&pacing->learned, now, count_running(self), weight)};
    if (!sink->announces_limits) {
        return;
    }
    const struct entry *entry = active->messages[0]->entry;
    struct announced_scope *scope = find_scope(self, entry);
    scope = scope ? scope : add_scope(pacing, entry_group_hash(entry), now);
    active->delivery.announcement.count = 0;
    if (!scope) {
        return;
    }
    if (scope != &pacing->overall) {
        list_move(&pacing->keys, &scope->link);
    }
    active->paced.scope = scope;
    active->paced.number = announced_limits_started(&scope->limits, now);
}

static bool was_refused(const struct active_delivery *active)
{
    for (uint32_t i = active->first; i < active->end; i++) {
        if (active->messages[i]->verdict == WEIR_BUSY) {
            return true;
        }
    }
    return false;
}

static void note_announcement(struct dispatcher *self, const struct active_delivery *active,
                              bool refused)
{
    struct announced_scope *scope = active->paced.scope;
    const weir_message *first = active->messages[0];
    bool held = active->first < active->end;
    struct ended_request request = {.number = active->paced.number,
                                    .started_at = active->started,
                                    .load = active->paced.call.load,
                                    .accepted = held && first->verdict == WEIR_ACK,
                                    .refused = refused,
                                    .announcement = &active->delivery.announcement};
    announced_limits_ended(&scope->limits, self->run->now, request);
    /* It may go sooner now. A key that has trouble as well is held again when it is offered. */
    if (held && scope->holds_group && scheduler_has_group(first->entry) &&
        scheduler_group_failing_since(first->entry) == NEVER) {
        scope->holds_group = false;
        scheduler_resume_group(self->config.scheduler, first->entry);
    }
}

void pacing_note_end(struct dispatcher *self, const struct active_delivery *active)
{
    struct pacing *pacing = &self->pacing;
    weir_time now = self->run->now;
    bool refused = was_refused(active);
    pacing->refusal = REFUSAL_UNJUDGED;
    if (active->paced.scope) {
        note_announcement(self, active, refused);
    }
    if (active->first == active->end) {
        return;
    }
    const weir_message *first = active->messages[active->first];
    if (refused && !is_blamed(&first->entry->attempt.blame)) {
        learned_limits_refused(&pacing->learned, active->paced.call);
        return;
    }
    if (self->config.concurrency == AUTOMATIC && !refused) {
        adaptive_concurrency_sample(&pacing->automatic, now, active->started, count_running(self),
                                    active->timed_out);
    }
    if (first->verdict == WEIR_ACK || first->verdict == WEIR_REJECT || !is_failing(self)) {
        learned_limits_accepted(&pacing->learned, now, active->paced.call);
    }
}

bool pacing_absorbs_refusal(struct dispatcher *self, const struct active_delivery *active,
                            const struct entry *entry)
{
    struct pacing *pacing = &self->pacing;
    weir_time now = self->run->now;
    if (pacing->refusal != REFUSAL_UNJUDGED) {
        return pacing->refusal == REFUSAL_ABSORBED;
    }
    struct refused_call refused = {.call = active->paced.call,
                                   .down = entry->message->down,
                                   .repeated = entry->attempt.refusals > 1 ||
                                               entry->message->receive_count > 1,
                                   .retry_after = entry->message->delay};
    pacing->refusal_time = now - active->started;
    bool absorbed =
        !self->config.transactional && learned_limits_explain(&pacing->learned, now, refused);
    pacing->refusal = absorbed ? REFUSAL_ABSORBED : REFUSAL_NEEDS_PAUSE;
    return absorbed;
}

void pacing_note_overload(struct dispatcher *self, const struct active_delivery *active)
{
    if (self->config.concurrency == AUTOMATIC) {
        adaptive_concurrency_sample(&self->pacing.automatic, self->run->now, active->started,
                                    count_running(self) + 1, true);
    }
}

const char *dispatcher_describe_pace(const struct dispatcher *dispatcher)
{
    static const char *const texts[] = {[HELD_BY_NOTHING] = NULL,
                                        [HELD_BY_RATE] = "its refusals show a limit on the rate",
                                        [HELD_BY_LOAD] = "its refusals show a limit on concurrency",
                                        [HELD_BY_HEADERS] =
                                            "its rate-limit headers allow no more yet"};
    return texts[dispatcher->pacing.hold];
}

void dispatcher_report_limits(const struct dispatcher *dispatcher, weir_stats *stats)
{
    const struct pacing *pacing = &dispatcher->pacing;
    stats->learned_rate = learned_rate(&pacing->learned);
    stats->learned_concurrency = pacing->learned.concurrency;
    if (stats->learned_concurrency > 0) {
        stats->concurrency = MIN(stats->concurrency, stats->learned_concurrency);
    }
    stats->refusal_noise = learned_noise(&pacing->learned);
    stats->announced_rate = announced_rate(&pacing->overall.limits);
}
