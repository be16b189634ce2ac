/* Lanes decide which message is next.
 *
 * Messages that must keep their order share a serial lane: one for each key, or one for a whole
 * segment. The rest share a loose lane for their segment and tag, or for their key if keys have a
 * rate. A message that has to wait blocks a serial lane, and steps out of a loose one.
 *
 * A message that waits for a back-off or for its key's rate is parked, with all that is behind it.
 * Parking gives the permit back, so that other keys can be fetched. */
#include <stdlib.h>

#include "core/parts.h"

/* A limit may change, or be topped up by another thread, so no key sleeps longer than this. */
#define LONGEST_PACING WEIR_MILLIS(500)
#define SHORTEST_PACING WEIR_MILLIS(2)
/* With many keys nearly every message makes a lane, so those of the usual size are used again. */
#define USUAL_KEY 40
#define MOST_SPARE_LANES 2048

bool lanes_init(struct engine *engine)
{
    engine->lanes.tag_count = engine->parts.pace->tag_count;
    engine->lanes.tags = calloc(engine->lanes.tag_count, sizeof *engine->lanes.tags);
    return engine->lanes.tags != NULL;
}

void lanes_free(struct engine *engine)
{
    LIST_EACH (lane, &engine->lanes.all, struct lane, link) {
        free(lane);
    }
    LIST_EACH (lane, &engine->lanes.spare, struct lane, link) {
        free(lane);
    }
    map_free(&engine->lanes.by_key);
    free(engine->lanes.tags);
}

static struct lane *find_or_make(struct lanes *lanes, weir_bytes key, uint64_t hash, bool serial)
{
    struct map_entry *entry = map_find(&lanes->by_key, key, hash);
    if (entry) {
        return CONTAINER_OF(entry, struct lane, entry);
    }
    struct lane *lane = key.size <= USUAL_KEY ? LIST_SHIFT(&lanes->spare, struct lane, link) : NULL;
    lane = lane ? lane : malloc(sizeof *lane + MAX(key.size, USUAL_KEY));
    if (!lane) {
        return NULL;
    }
    *lane = (struct lane){.entry = {.key = {lane->key, key.size}, .hash = hash}, .serial = serial};
    memcpy(lane->key, key.data, key.size);
    if (!map_add(&lanes->by_key, &lane->entry)) {
        free(lane);
        return NULL;
    }
    list_append(&lanes->all, &lane->link);
    return lane;
}

static struct lane *lane_for(struct engine *engine, const struct held *held)
{
    enum order order = engine->settings->order;
    bool whole = engine->in_order || order == ORDER_ALL;
    weir_bytes key = held->message->key;
    if (!whole && key.size > 0 && (order == ORDER_KEY || engine->dispatch.key_limited)) {
        return find_or_make(&engine->lanes, key, held->key_hash, order == ORDER_KEY);
    }
    /* These have no key, and are told apart by their hash alone. */
    uint64_t name = (uint64_t)held->segment->range.id << 32 | (whole ? 0 : held->tag);
    return find_or_make(&engine->lanes, bytes_of(""), random_next(&name), whole);
}

struct held *lane_next(const struct lane *lane)
{
    struct held *held = LIST_FIRST_OF(&lane->waiting, struct held, in_line);
    return held && held->awaits == 0 ? held : NULL;
}

static bool is_paced(const struct engine *engine, const struct lane *lane)
{
    return lane->ready.heap == &engine->lanes.paced;
}

/* In an outage, a message that has not failed yet goes ahead of those that have. */
static bool is_new_probe(const struct engine *engine, const struct held *held)
{
    return held->fresh && receiver_in_outage(&engine->dispatch.receiver);
}

bool lanes_go_by_age(const struct engine *engine)
{
    return !engine->queue && engine->segments.count == 1 && !engine->dispatch.key_limited;
}

static int64_t rank_of(struct engine *engine, const struct held *next)
{
    if (is_new_probe(engine, next)) {
        return INT64_MIN;
    }
    return lanes_go_by_age(engine) ? next->turn : engine->lanes.arrivals++;
}

void lanes_review(struct engine *engine, struct lane *lane)
{
    struct lanes *lanes = &engine->lanes;
    struct held *next = lane->serial && lane->out > 0 ? NULL : lane_next(lane);
    if (next && engine->in_order && engine->transactional && next->segment->writing) {
        next = NULL;
    }
    if (!next || !next->doomed) {
        list_remove(&lane->in_doomed);
    } else if (!lane->in_doomed.list) {
        list_append(&lanes->doomed, &lane->in_doomed);
    }
    if (is_paced(engine, lane)) {
        return;
    }
    if (!next || next->doomed) {
        heap_remove(&lane->ready);
    } else if (lane->ready.heap != &lanes->tags[next->tag].ready) {
        heap_put(&lanes->tags[next->tag].ready, &lane->ready, rank_of(engine, next));
    }
}

void lanes_park(struct engine *engine, struct held *held)
{
    engine->lanes.parked += held->permit;
    admission_return_permit(engine, held);
}

/* From the back, since those in front were parked by an earlier call. */
static void park_all(struct engine *engine, struct lane *lane)
{
    struct held *held = LINK_OWNER(lane->waiting.last, struct held, in_line);
    while (held && held->permit) {
        lanes_park(engine, held);
        held = LINK_OWNER(held->in_line.previous, struct held, in_line);
    }
}

static void line_up(struct held *held, bool last)
{
    struct lane *lane = held->lane;
    struct link *previous = last ? lane->waiting.last : NULL;
    if (lane->serial && !last) { /* to its own place, which is first unless it was a rehearsal */
        LIST_EACH (other, &lane->waiting, struct held, in_line) {
            if (other->arrival > held->arrival) {
                break;
            }
            previous = &other->in_line;
        }
    }
    if (lane->serial || held->awaits == 0) {
        list_insert(&lane->waiting, previous, &held->in_line);
    }
}

static void begin_waiting(struct lanes *lanes, struct held *held)
{
    held->stage = STAGE_WAITING;
    lanes->waiting++;
    lanes->parked += !held->permit;
    lanes->fresh += held->fresh;
}

static void end_waiting(struct lanes *lanes, struct held *held)
{
    list_remove(&held->in_line);
    lanes->waiting--;
    lanes->parked -= !held->permit;
    lanes->fresh -= held->fresh;
}

static void end_being_out(struct held *held)
{
    list_remove(&held->in_line);
    held->lane->out--;
    held->segment->out--;
}

bool lanes_add(struct engine *engine, struct held *held)
{
    struct lane *lane = lane_for(engine, held);
    if (!lane) {
        return false;
    }
    engine->lanes.behind += lane->serial && lane->members > 0;
    lane->members++;
    held->lane = lane;
    held->turn = held->arrival = engine->lanes.arrivals++;
    begin_waiting(&engine->lanes, held);
    line_up(held, lane->serial || !is_new_probe(engine, held));
    if (is_paced(engine, lane) || (lane->serial && lane->backing_off > 0)) {
        lanes_park(engine, held);
    }
    if (lane->waiting.first == &held->in_line) {
        lanes_review(engine, lane);
    }
    return true;
}

void lanes_take(struct engine *engine, struct held *held)
{
    struct lane *lane = held->lane;
    end_waiting(&engine->lanes, held);
    held->stage = STAGE_OUT;
    lane->out++;
    held->segment->out++;
    if (!is_paced(engine, lane)) {
        heap_remove(&lane->ready); /* it has had its turn */
    }
    lanes_review(engine, lane);
}

void lanes_put_back(struct engine *engine, struct held *held, bool last)
{
    end_being_out(held);
    begin_waiting(&engine->lanes, held);
    if (last) {
        held->turn = engine->lanes.arrivals++;
    }
    line_up(held, last && !held->lane->serial);
    lanes_review(engine, held->lane);
}

void lanes_leave(struct engine *engine, struct held *held)
{
    struct lanes *lanes = &engine->lanes;
    struct lane *lane = held->lane;
    if (!lane) {
        return;
    }
    if (held->stage == STAGE_WAITING) {
        end_waiting(lanes, held);
        lane->backing_off -= (held->awaits & AWAITS_TIMER) != 0;
        heap_remove(&held->timer);
    } else {
        end_being_out(held);
    }
    held->lane = NULL;
    if (--lane->members > 0) {
        lanes->behind -= lane->serial;
        lanes_review(engine, lane);
        return;
    }
    heap_remove(&lane->ready);
    list_remove(&lane->in_doomed);
    list_remove(&lane->link);
    map_remove(&lanes->by_key, &lane->entry);
    if (lane->entry.key.size <= USUAL_KEY && lanes->spare.count < MOST_SPARE_LANES) {
        list_prepend(&lanes->spare, &lane->link);
    } else {
        free(lane);
    }
}

void lanes_await(struct engine *engine, struct held *held, uint8_t what, bool on)
{
    struct lane *lane = held->lane;
    if (held->stage != STAGE_WAITING || ((held->awaits & what) != 0) == on) {
        return;
    }
    held->awaits ^= what;
    if (what == AWAITS_TIMER) {
        lane->backing_off += on ? 1 : (uint32_t)-1;
    }
    if (!lane->serial) {
        list_remove(&held->in_line);
        line_up(held, what != AWAITS_TIMER); /* one that has waited out a back-off goes first */
    }
    lanes_review(engine, lane);
}

void lanes_back_off(struct engine *engine, struct held *held, weir_duration delay)
{
    lanes_await(engine, held, AWAITS_TIMER, true);
    heap_put(&engine->timers, &held->timer, time_after(engine->now, delay));
    if (held->lane->serial) {
        park_all(engine, held->lane);
    }
    lanes_park(engine, held);
}

void lanes_pace(struct engine *engine, struct lane *lane, weir_time until)
{
    weir_duration wait = until == NEVER ? SHORTEST_PACING : until - engine->now;
    lane->interval = MAX(wait, lane->interval / 2);
    heap_put(&engine->lanes.paced, &lane->ready, engine->now + MAX(MIN(wait, LONGEST_PACING), 1));
    park_all(engine, lane);
}

void lanes_wake(struct engine *engine)
{
    for (struct heap_node *node; (node = heap_take(&engine->lanes.paced, engine->now));) {
        lanes_review(engine, CONTAINER_OF(node, struct lane, ready));
    }
}
