/* Intake: sorts what a fetch brought into segments and lanes, and counts the memory that it takes.
 *
 * A table's fetch reads every row, so it serves each segment whose cursor lies within it and that
 * has room. A segment that falls behind reads on its own later, and holds up no other. */
#include <stdlib.h>

#include "core/parts.h"

void load_release(struct engine *engine, struct load *load)
{
    if (--load->references > 0) {
        return;
    }
    for (weir_message *message = load->fetch.parcel.first; message; message = message->next) {
        free(message->reason);
    }
    engine->stats.held_bytes -= load->size;
    list_remove(&load->link);
    errand_free(&load->errand);
}

static bool in_range(struct segment_range range, uint64_t hash)
{
    return (hash & range.mask) == range.id;
}

static bool is_open(const struct segment *segment)
{
    return segment->state == SEGMENT_ACTIVE && !segment->halted_at;
}

/* The segments that take their messages from this load, linked by `next_rider`. */
static struct segment *gather_riders(struct engine *engine, const struct load *load)
{
    struct segment *riders = is_open(load->segment) ? load->segment : NULL;
    load->segment->next_rider = NULL;
    if (engine->traits->shape != SHAPE_HASHED) {
        return riders;
    }
    LIST_EACH (segment, &engine->segments, struct segment, link) {
        if (segment != load->segment && is_open(segment) &&
            segment->cursor.at >= load->fetch.after.at && segment->crowded_until <= engine->now &&
            prefetch_wants(engine, segment, true)) {
            segment->next_rider = riders;
            riders = segment;
        }
    }
    return riders;
}

/* The segment that should take this message of a log now, if any. */
static struct segment *taker(const struct engine *engine, struct segment *riders,
                             const weir_message *message, uint64_t hash)
{
    struct segment *segment = riders;
    while (engine->traits->shape == SHAPE_HASHED && segment && !in_range(segment->range, hash)) {
        segment = segment->next_rider;
    }
    if (!segment || message->position.at <= segment->cursor.at) {
        return NULL;
    }
    for (size_t i = 0; i < segment->head_start_count; i++) {
        const struct head_start *ahead = &segment->head_starts[i];
        if (in_range(ahead->range, hash) && message->position.at <= ahead->at) {
            return NULL;
        }
    }
    return segment;
}

/* With memory running short, a throttled key that has more than its share takes no more. */
static bool overflows(const struct engine *engine, const struct lane *lane)
{
    return engine->queue && engine->settings->overflow == OVERFLOW_DEFER &&
           lane->ready.heap == &engine->lanes.paced &&
           engine->stats.held_bytes > engine->settings->max_bytes / 2 && lane->waiting.count > 1 &&
           lane->waiting.count * engine->lanes.all.count >= engine->lanes.parked;
}

/* Puts a held message where it is to wait, or settles it at once. False without memory. */
static bool route(struct engine *engine, struct held *held, bool matches)
{
    struct segment *segment = held->segment;
    if (segment->state != SEGMENT_ACTIVE) {
        ledger_hand_back(engine, held, 0);
        return true;
    }
    if (!matches) {
        engine->stats.skipped++;
        if (engine->settings->unmatched == UNMATCHED_ACK) {
            ledger_finish(engine, held);
        } else {
            ledger_hand_back(engine, held, ledger_redelivery_delay(engine, held));
        }
        return true;
    }
    if (letters_follow_keys(engine) && held->message->key.size > 0 &&
        (engine->queue || segment->has_letters)) {
        held->awaits |= AWAITS_SCREENING;
    }
    if (!lanes_add(engine, held)) {
        ledger_hand_back(engine, held, 0);
        return false;
    }
    struct lane *lane = held->lane;
    if (overflows(engine, lane)) {
        double delay = (double)lane->interval * (double)lane->waiting.count;
        ledger_hand_back(engine, held, (weir_duration)MIN(MAX(delay, 1), 0x1p62));
    }
    return true;
}

/* What the messages of one load share while they are taken in. */
struct intake {
    struct load *load;
    struct segment *riders;
    struct held *helds; /* one for each message */
    const struct position *before;
    uint32_t permits;
    uint32_t screened;
    double cost;
};

/* False without memory. */
static bool take_in(struct engine *engine, struct intake *intake, weir_message *message)
{
    struct load *load = intake->load;
    struct sorting sorting;
    if (!sorter_read(engine, &load->fetch.parcel.arena, message, &sorting)) {
        return false;
    }
    bool by_id = message->key.size == 0 && engine->traits->shape == SHAPE_HASHED;
    uint64_t hash = bytes_hash(by_id ? message->id : message->key, 0);
    struct segment *segment =
        engine->queue ? load->segment : taker(engine, intake->riders, message, hash);
    if (!segment) {
        return true;
    }
    engine->stats.fetched++;
    if (!sorting.matches && !engine->queue) {
        engine->stats.skipped++;
        return true;
    }
    struct held *held = intake->helds++;
    *held = (struct held){.message = message,
                          .load = load,
                          .segment = segment,
                          .before = intake->before,
                          .key_hash = hash,
                          .cost = sorting.cost,
                          .tag = sorting.tag,
                          .doomed = sorting.doomed,
                          .fresh = true,
                          .permit = intake->permits > 0};
    message->held = held;
    message->attempt = MAX(message->receive_count, 1);
    message->replay = !engine->queue && message->position.at <= segment->replay_until;
    message->delay = -1;
    if (!ledger_add(engine, held)) {
        return false;
    }
    intake->permits -= held->permit;
    intake->cost += (double)held->cost;
    bool routed = route(engine, held, sorting.matches);
    intake->screened += held->stage == STAGE_WAITING && (held->awaits & AWAITS_SCREENING);
    return routed;
}

static void move_cursors(struct engine *engine, const struct load *load, struct segment *riders)
{
    const struct fetch *fetch = &load->fetch;
    const weir_message *last = fetch->parcel.last;
    const struct position *reach =
        last && last->position.at > fetch->reach.at ? &last->position : &fetch->reach;
    bool empty = !last && reach->at == fetch->after.at;
    if (!empty) {
        engine->idle_since = NEVER;
    }
    for (struct segment *segment = riders; segment; segment = segment->next_rider) {
        if (reach->at < segment->cursor.at) {
            continue;
        }
        segment->cursor = *reach;
        segment->caught_up = empty;
        segment->ended = fetch->ended;
        bool rests = empty && load->stirs == engine->admission.stirs;
        segment->poll_at = rests ? time_after(engine->now, engine->settings->poll_period) : 0;
    }
}

/* A mistyped selector would otherwise turn off order and key rates without a word. */
static void check_for_keys(struct engine *engine, const struct parcel *parcel)
{
    struct selector key = engine->settings->key;
    if (key.kind == SELECT_NOTHING || engine->keys_checked) {
        return;
    }
    bool readable = false;
    for (const weir_message *message = parcel->first; message; message = message->next) {
        engine->keys_checked |= message->key.size > 0;
        readable |= message->held && !message->held->doomed;
    }
    if (readable && !engine->keys_checked) {
        engine->keys_checked = true;
        log_warning(engine->logger,
                    "key: the first messages have nothing at %s, so they have no key and no order",
                    key.name);
    }
}

static void weigh(struct engine *engine, struct load *load)
{
    size_t size = sizeof *load + load->fetch.parcel.arena.size;
    engine->stats.held_bytes += size - load->size;
    load->size = size;
}

uint32_t intake_load(struct engine *engine, struct load *load, uint32_t permits)
{
    struct parcel *parcel = &load->fetch.parcel;
    struct intake intake = {.load = load, .before = &load->fetch.after, .permits = permits};
    intake.riders = gather_riders(engine, load);
    if (parcel->count == 0) {
        move_cursors(engine, load, intake.riders);
        return 0;
    }
    size_t each = sizeof(struct held) + (engine->queue ? sizeof(struct lease) : 0);
    bool fine = arena_expect(&parcel->arena, parcel->count * each);
    intake.helds = fine ? arena_take(&parcel->arena, parcel->count * sizeof(struct held)) : NULL;
    weigh(engine, load);
    load->weight = load->size;
    for (weir_message *message = parcel->first; fine && message; message = message->next) {
        fine = take_in(engine, &intake, message);
        intake.before = &message->position;
    }
    json_parser_clear(&engine->parser);
    weigh(engine, load);
    if (fine) {
        move_cursors(engine, load, intake.riders);
        check_for_keys(engine, parcel);
        prefetch_note_fetch(engine, load);
        engine->admission.cost += (intake.cost / parcel->count - engine->admission.cost) / 2;
    } else {
        /* The cursors stay where they were, and nothing more is read. */
        engine_fail_no_memory(engine);
        LIST_EACH (segment, &engine->segments, struct segment, link) {
            segment_drain(engine, segment);
        }
    }
    if (intake.screened > 0) {
        letters_screen(engine, load, intake.screened);
    }
    return intake.permits;
}
