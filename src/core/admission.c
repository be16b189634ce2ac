/* Admission: asks the gates for permits, spends them on fetches, and returns each exactly once. */
#include <stdlib.h>
#include <weir/stream.h>

#include "base/text.h"
#include "core/parts.h"

/* A stream's reader hears of an error that may pass only after this many tries. */
#define TRIES_UNSEEN 4
/* An empty answer sooner than this did not wait, and asking again at once would spin. */
#define QUICK_ANSWER WEIR_MILLIS(100)
/* Permits that wait in a poll are of no use to others who share the gate. So such a poll is short,
 * and once the queue is known to be empty a single permit does the waiting. */
#define SHARED_POLL WEIR_SECONDS(1)
static const struct backoff rests = {WEIR_MILLIS(10), WEIR_MILLIS(500)};

bool admission_init(struct engine *engine)
{
    struct admission *admission = &engine->admission;
    size_t count = engine->parts.gate_count;
    struct gate *gates = calloc(count + MOST_MODE_GATES, sizeof *gates);
    if (!gates) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        gates[i] = engine->parts.gates[i];
    }
    /* The limit and the batch are set before each request. A stream has only the first gate. */
    weir_mode mode = engine->streaming ? WEIR_MODE_AUTO : engine->settings->mode;
    size_t stock = mode_gates_init(&admission->mode, gates + count, mode, 1, 1);
    admission->chain = (struct chain){gates, count + (engine->streaming ? 1 : stock), NULL};
    admission->max_in_flight = engine->settings->max_in_flight;
    admission->linger_until = NEVER;
    admission->cost = 1;
    return true;
}

static struct chain *take_chain(struct engine *engine)
{
    if (engine->parts.lock_gates) {
        engine->parts.lock_gates();
    }
    return &engine->admission.chain;
}

static void leave_chain(const struct engine *engine)
{
    if (engine->parts.unlock_gates) {
        engine->parts.unlock_gates();
    }
}

static void release(struct engine *engine, uint32_t amount, weir_release_reason reason)
{
    chain_release(take_chain(engine), amount, reason);
    leave_chain(engine);
    engine_wake_gates(engine);
}

static void release_processed(struct engine *engine)
{
    if (engine->admission.processed > 0) {
        release(engine, engine->admission.processed, WEIR_PROCESSED);
        engine->admission.processed = 0;
    }
}

void admission_return_permit(struct engine *engine, struct held *held)
{
    if (held->permit) {
        held->permit = false;
        held->segment->permits--;
        engine->admission.permits--;
        engine->admission.processed++;
    }
}

static void fetch_failed(struct engine *engine, const struct job *job)
{
    struct trouble *trouble = &engine->admission.trouble;
    if (engine->phase != PHASE_RUNNING) {
        return;
    }
    engine->stats.fetch_errors++;
    bool fatal = job->outcome == OUTCOME_FATAL;
    if (fatal && !engine->streaming) {
        engine_fail(engine, &job->error);
        return;
    }
    trouble_note(engine, trouble, &job->error);
    bool lasting = job->error.status != WEIR_TIMEOUT && trouble->count % TRIES_UNSEEN == 0;
    if (engine->streaming && !engine->awaiting_reader && (fatal || lasting)) {
        engine->awaiting_reader = true;
        engine->parts.tell_reader(engine->parts.user, &job->error);
    }
}

static void rest_if_spinning(struct engine *engine, const struct load *load)
{
    struct admission *admission = &engine->admission;
    bool quick = load->fetch.parcel.count == 0 && engine->now - load->started < QUICK_ANSWER;
    admission->quick_empties = quick ? admission->quick_empties + 1 : 0;
    if (admission->unlimited) {
        return;
    }
    admission->rest_until = 0;
    if (admission->quick_empties > 1) {
        admission->rest_until =
            engine->now + backoff_delay(rests, admission->quick_empties - 1, &engine->random);
    }
}

static void note_blocker(struct engine *engine, const struct fetch *fetch)
{
    char *known = engine->admission.blocker;
    char blocker[sizeof engine->admission.blocker];
    int64_t reach =
        MAX(fetch->reach.at, fetch->parcel.last ? fetch->parcel.last->position.at : INT64_MIN);
    if (*known && fetch->parcel.last && reach <= engine->admission.blocked_at && !fetch->blocker) {
        return; /* a lagging segment's fetch, which stopped short of it */
    }
    engine->admission.blocked_at = reach;
    text_printable(blocker, sizeof blocker, bytes_of(fetch->blocker));
    if (*blocker && strcmp(blocker, known) != 0) {
        log_info(engine->logger, "waiting for an open transaction: %s", fetch->blocker);
    }
    memcpy(known, blocker, strlen(blocker) + 1);
}

static void fetch_succeeded(struct engine *engine, struct load *load)
{
    struct admission *admission = &engine->admission;
    const struct fetch *fetch = &load->fetch;
    trouble_clear(engine, &admission->trouble);
    admission->plentiful = fetch->parcel.count >= fetch->most;
    note_blocker(engine, fetch);
    engine->stats.input_total = MAX(fetch->size, fetch->ended ? engine->stats.input_total : 0);
    if (engine->queue) {
        rest_if_spinning(engine, load);
    }

    uint32_t permits = MIN(fetch->parcel.count, fetch->most);
    if (permits > 0) {
        chain_fetched(take_chain(engine), permits);
        leave_chain(engine);
    }
    release_processed(engine); /* so that an empty poll sees what is really in flight */
    release(engine, fetch->most - permits, permits > 0 ? WEIR_PARTIAL_FETCH : WEIR_NONE_FETCHED);
    uint32_t spare = intake_load(engine, load, permits);
    admission->processed += spare;
}

static void fetched(struct engine *engine, struct errand *errand)
{
    struct load *load = (struct load *)errand;
    list_move(&engine->loads, &load->link);
    load->references = 1;
    load->segment->jobs--;
    load->segment->fetching = false;
    engine->admission.asked -= load->fetch.most;
    engine->stats.fetches++;
    report_latency(&engine->stats.fetch_latency, engine->now - load->started, 1);
    if (load->fetch.job.outcome == OUTCOME_DONE) {
        fetch_succeeded(engine, load);
    } else {
        release(engine, load->fetch.most, WEIR_FETCH_FAILED);
        fetch_failed(engine, &load->fetch.job);
    }
    load_release(engine, load);
}

/* A stop waits for open polls, so none should outlast `until-idle` by more than it must. */
static weir_duration poll_length(const struct engine *engine, uint32_t permits)
{
    weir_duration until_idle = engine->settings->until_idle;
    weir_duration idle = engine->now - MIN(engine->idle_since, engine->now);
    weir_duration left = MAX(until_idle - (idle - idle % WEIR_SECONDS(1)), WEIR_SECONDS(1));
    weir_duration length = MIN(engine->settings->poll_time, MIN(left, until_idle));
    return engine->admission.sharing && permits > 1 ? MIN(length, SHARED_POLL) : length;
}

static void start_fetch(struct engine *engine, struct segment *segment, uint32_t permits)
{
    struct admission *admission = &engine->admission;
    const struct settings *settings = engine->settings;
    struct load *load = errand_new(engine, sizeof *load, offsetof(struct load, fetch), fetched);
    if (!load) {
        release(engine, permits, WEIR_FETCH_FAILED);
        return;
    }
    load->errand.arena = &load->fetch.parcel.arena;
    load->segment = segment;
    load->started = engine->now;
    load->stirs = admission->stirs;
    load->fetch.most = permits;
    load->fetch.most_bytes = prefetch_bytes(engine);
    load->fetch.wait = poll_length(engine, permits);
    load->fetch.segment = segment->range.id;
    load->fetch.after = load->fetch.reach = segment->cursor;

    list_append(&admission->open, &load->link);
    list_move(&engine->segments, &segment->link); /* the others go first next time */
    segment->jobs++;
    segment->fetching = true;
    admission->asked += permits;
    admission->linger_until = NEVER;
    if (engine->queue && engine->demand == WEIR_UNLIMITED) {
        weir_time tick = time_after(admission->rest_until, settings->poll_period);
        admission->rest_until =
            tick > engine->now ? tick : time_after(engine->now, settings->poll_period);
    }
    engine->parts.source->ops->fetch(engine->parts.source, &load->fetch);
}

/* Whether the source can take another fetch. */
static bool source_is_free(struct engine *engine)
{
    struct admission *admission = &engine->admission;
    if (engine->awaiting_reader || !engine_due(engine, admission->trouble.retry_at) ||
        !engine_due(engine, admission->rest_until)) {
        return false;
    }
    size_t most = SIZE_MAX;
    if (engine->traits->shape == SHAPE_HASHED || admission->trouble.count > 0 ||
        (engine->queue && engine->traits->ends)) {
        most = 1;
    } else if (engine->queue && engine->streaming) {
        most = engine->traits->fetches;
    }
    return admission->open.count < most && !prefetch_can_wait(engine);
}

static struct segment *segment_to_read(struct engine *engine)
{
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        if (segment->state != SEGMENT_ACTIVE || segment->ended || segment->halted_at ||
            !engine_due(engine, segment->crowded_until)) {
            continue;
        }
        if (engine->queue || (!segment->fetching && prefetch_wants(engine, segment, false) &&
                              engine_due(engine, segment->poll_at))) {
            return segment;
        }
    }
    return NULL;
}

static uint32_t ask_gates(struct engine *engine, uint32_t amount)
{
    struct admission *admission = &engine->admission;
    const struct engine_parts *parts = &engine->parts;
    uint32_t granted = 0;
    if (engine_due(engine, admission->gates_asleep_until)) {
        weir_time retry_at = NEVER;
        granted = chain_request(take_chain(engine), amount, engine->now, &retry_at);
        leave_chain(engine);
        if (granted == 0) {
            retry_at = MIN(retry_at, time_after(engine->now, engine->settings->max_wait));
            admission->gates_asleep_until = MAX(retry_at, engine->now + WEIR_MILLIS(1));
            engine_due(engine, admission->gates_asleep_until);
        }
    }
    for (size_t i = 0; granted == 0 && i < parts->gate_count; i++) {
        if (admission->chain.tightest == parts->gates[i].id) {
            admission->hold = WEIR_HOLD_GATE;
            admission->gate = admission->chain.tightest;
        }
    }
    return granted;
}

static uint32_t room_when_sharing(struct engine *engine, const struct segment *segment,
                                  uint32_t room)
{
    const struct engine_parts *parts = &engine->parts;
    engine->admission.sharing =
        engine->queue && parts->shares_gates && parts->shares_gates(parts->user);
    if (!engine->admission.sharing || !segment->caught_up ||
        engine->settings->mode == WEIR_MODE_ALWAYS_POLL_MAX_MESSAGES) {
        return room;
    }
    return engine->admission.open.first ? 0 : 1;
}

static void note_stirring(struct engine *engine)
{
    struct source *source = engine->parts.source;
    if (!source->stirred) {
        return;
    }
    source->stirred = false;
    engine->admission.stirs++;
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        if (!source->ops->has_news || source->ops->has_news(source, segment->range.id)) {
            segment->poll_at = 0;
        }
    }
}

void admission_turn(struct engine *engine)
{
    engine->admission.slots = dispatch_limit(engine);
    engine->admission.unlimited = engine->demand == WEIR_UNLIMITED;
    release_processed(engine);
    note_stirring(engine);
    engine->admission.hold = WEIR_HOLD_EMPTY;
    while (engine->deadline == NEVER && source_is_free(engine)) {
        struct segment *segment = segment_to_read(engine);
        uint32_t room = segment ? prefetch_room(engine) : 0;
        room = room > 0 ? room_when_sharing(engine, segment, room) : 0;
        uint32_t permits = room > 0 ? ask_gates(engine, room) : 0;
        if (permits == 0) {
            break;
        }
        start_fetch(engine, segment, permits);
    }
    if (engine->admission.hold == WEIR_HOLD_MEMORY) {
        leases_hurry(engine);
    }
}

void admission_cancel(struct engine *engine)
{
    struct source *source = engine->parts.source;
    LIST_EACH (load, &engine->admission.open, struct load, link) {
        if (source->ops->cancel && load->fetch.job.link.list != &engine->inbox.jobs) {
            source->ops->cancel(source, &load->fetch);
        }
    }
}

void admission_close(struct engine *engine)
{
    struct admission *admission = &engine->admission;
    for (struct load *load; (load = LIST_SHIFT(&admission->open, struct load, link));) {
        release(engine, load->fetch.most, WEIR_FETCH_FAILED);
    }
    admission->processed += admission->permits;
    admission->permits = 0;
    release_processed(engine);
}
