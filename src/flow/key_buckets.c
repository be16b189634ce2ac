#include "flow/key_buckets.h"

#include <assert.h>
#include <stdlib.h>

#define MIN_SLOTS 64
#define FULL_SWEEP_PERIOD WEIR_SECONDS(1)

/* Open addressing, at most half full. Slots are freed only by a sweep, which builds a new table. */
struct key_slot {
    wide level;
    weir_time at;
    uint64_t hash; /* 0 if the slot is free */
};

static struct key_slot *slot_for(const struct key_buckets *keys, uint64_t hash)
{
    assert(keys->count < keys->capacity); /* or the search might not end */
    size_t at = hash & (keys->capacity - 1);
    while (keys->slots[at].hash != 0 && keys->slots[at].hash != hash) {
        at = (at + 1) & (keys->capacity - 1);
    }
    return &keys->slots[at];
}

static struct key_slot *find(const struct key_buckets *keys, uint64_t hash)
{
    struct key_slot *slot = keys->capacity > 0 ? slot_for(keys, MAX(hash, 1)) : NULL;
    return slot && slot->hash != 0 ? slot : NULL;
}

/* `slot` may be NULL. */
static struct bucket bucket_in(const struct key_buckets *keys, const struct key_slot *slot,
                               weir_time now)
{
    struct bucket bucket = slot ? (struct bucket){slot->level, slot->at} : bucket_full(&keys->gcra);
    bucket_fill(&bucket, &keys->gcra, 0, now);
    return bucket;
}

static void keep(struct key_buckets *keys, uint64_t hash, struct bucket bucket)
{
    struct key_slot *slot = slot_for(keys, MAX(hash, 1));
    if (slot->hash == 0) {
        keys->count++;
    }
    *slot = (struct key_slot){bucket.level, bucket.at, MAX(hash, 1)};
}

/* Whether forgetting the slot would give its key anything. */
static bool is_live(const struct key_buckets *keys, const struct key_slot *slot, weir_time now)
{
    return slot->hash != 0 &&
           (slot->at > now || bucket_in(keys, slot, now).level < keys->gcra.burst);
}

static void sweep(struct key_buckets *keys, weir_time now)
{
    size_t live = 0;
    for (size_t i = 0; i < keys->capacity; i++) {
        if (is_live(keys, &keys->slots[i], now)) {
            live++;
        }
    }
    struct key_buckets swept = {.gcra = keys->gcra, .capacity = MIN_SLOTS, .swept_at = now};
    while (swept.capacity < 3 * live && swept.capacity < 2 * MAX_KEY_BUCKETS) {
        swept.capacity *= 2;
    }
    keys->swept_at = now;
    swept.slots = live < MAX_KEY_BUCKETS ? calloc(swept.capacity, sizeof *swept.slots) : NULL;
    if (!swept.slots) {
        return;
    }
    for (size_t i = 0; i < keys->capacity; i++) {
        const struct key_slot *slot = &keys->slots[i];
        if (is_live(keys, slot, now)) {
            keep(&swept, slot->hash, (struct bucket){slot->level, slot->at});
        }
    }
    free(keys->slots);
    *keys = swept;
}

static bool make_room(struct key_buckets *keys, weir_time now)
{
    bool swept_in_vain = keys->count == MAX_KEY_BUCKETS && now - keys->swept_at < FULL_SWEEP_PERIOD;
    if (keys->count == keys->capacity / 2 && !swept_in_vain) {
        sweep(keys, now);
    }
    return keys->count < keys->capacity / 2;
}

bool key_buckets_allow(struct key_buckets *keys, uint64_t hash, uint64_t cost, weir_time now,
                       weir_time *retry_at)
{
    const struct key_slot *slot = find(keys, hash);
    struct bucket bucket = bucket_in(keys, slot, now);
    wide needed = MIN(gcra_units(&keys->gcra, cost), keys->gcra.burst);
    weir_time due;
    if (!bucket_holds(&bucket, &keys->gcra, needed, now)) {
        due = bucket_due(&bucket, &keys->gcra, needed);
    } else if (slot || make_room(keys, now)) {
        return true;
    } else {
        due = keys->swept_at + FULL_SWEEP_PERIOD;
    }
    *retry_at = MIN(*retry_at, due);
    return false;
}

struct bucket key_buckets_get(const struct key_buckets *keys, uint64_t hash, weir_time now)
{
    return bucket_in(keys, find(keys, hash), now);
}

void key_buckets_put(struct key_buckets *keys, uint64_t hash, struct bucket bucket, weir_time now)
{
    if (find(keys, hash) || make_room(keys, now)) {
        keep(keys, hash, bucket);
    }
}

void key_buckets_take(struct key_buckets *keys, uint64_t hash, uint64_t cost, weir_time now)
{
    struct bucket bucket = key_buckets_get(keys, hash, now);
    bucket.level -= gcra_units(&keys->gcra, cost);
    key_buckets_put(keys, hash, bucket, now);
}

void key_buckets_change(struct key_buckets *keys, struct gcra gcra, weir_time now)
{
    for (size_t i = 0; i < keys->capacity; i++) {
        struct key_slot *slot = &keys->slots[i];
        if (slot->hash != 0) {
            struct bucket bucket = bucket_in(keys, slot, now);
            bucket_convert(&bucket, &keys->gcra, &gcra, 0);
            *slot = (struct key_slot){bucket.level, bucket.at, slot->hash};
        }
    }
    keys->gcra = gcra;
}

void key_buckets_free(struct key_buckets *keys)
{
    free(keys->slots);
    *keys = (struct key_buckets){.gcra = keys->gcra};
}
