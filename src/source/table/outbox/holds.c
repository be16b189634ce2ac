#include "source/table/outbox/holds.h"

#include <stdlib.h>

/* A row's count of receives, which lengthens its next delay, is kept for this long. */
#define MEMORY WEIR_SECONDS(60)

struct hold {
    struct map_entry entry; /* a key's has only its hash */
    struct link link;
    struct map *map;
    weir_time until;
    uint64_t key_hash;
    uint32_t receives;
    char locator[];
};

static struct hold *find(const struct map *map, weir_bytes locator, uint64_t hash)
{
    struct map_entry *entry = map_find(map, locator, hash);
    return entry ? CONTAINER_OF(entry, struct hold, entry) : NULL;
}

static struct hold *find_row(const struct holds *holds, weir_bytes locator)
{
    return find(&holds->rows, locator, bytes_hash(locator, 0));
}

/* NULL without memory. */
static struct hold *find_or_add(struct holds *holds, struct map *map, weir_bytes locator,
                                uint64_t hash)
{
    struct hold *hold = find(map, locator, hash);
    if (hold || !(hold = malloc(sizeof *hold + locator.size))) {
        return hold;
    }
    *hold =
        (struct hold){.entry = {.key = {hold->locator, locator.size}, .hash = hash}, .map = map};
    memcpy(hold->locator, locator.data, locator.size);
    if (!map_add(map, &hold->entry)) {
        free(hold);
        return NULL;
    }
    list_append(&holds->all, &hold->link);
    return hold;
}

static void drop(struct hold *hold)
{
    map_remove(hold->map, &hold->entry);
    list_remove(&hold->link);
    free(hold);
}

bool holds_hide(const struct holds *holds, weir_bytes locator, uint64_t key_hash, weir_time now)
{
    const struct hold *row = find_row(holds, locator);
    const struct hold *key = find(&holds->keys, bytes_of(""), key_hash);
    return (row && row->until > now) || (key && key->until > now);
}

uint32_t holds_add(struct holds *holds, weir_bytes locator, uint64_t key_hash)
{
    struct hold *hold = find_or_add(holds, &holds->rows, locator, bytes_hash(locator, 0));
    if (!hold) {
        return 0;
    }
    hold->until = NEVER;
    hold->key_hash = key_hash;
    return ++hold->receives;
}

void holds_remove(struct holds *holds, weir_bytes locator)
{
    struct hold *hold = find_row(holds, locator);
    if (hold) {
        drop(hold);
    }
}

/* Without memory to hold the key, the row comes at once, and so is still its key's first. */
void holds_delay(struct holds *holds, weir_bytes locator, bool whole_key, weir_time until)
{
    struct hold *row = find_row(holds, locator);
    if (!row) {
        return;
    }
    row->until = until;
    if (whole_key) {
        struct hold *key = find_or_add(holds, &holds->keys, bytes_of(""), row->key_hash);
        row->until = key ? until : 0;
        if (key) {
            key->until = MAX(key->until, until);
        }
    }
}

void holds_note_stall(struct holds *holds, weir_bytes locator, weir_time until)
{
    const struct hold *row = find_row(holds, locator);
    struct hold *key =
        row ? find_or_add(holds, &holds->stalled_keys, bytes_of(""), row->key_hash) : NULL;
    if (key) {
        key->until = until;
    }
}

bool holds_is_stalled(const struct holds *holds, uint64_t key_hash, weir_time now)
{
    const struct hold *key = find(&holds->stalled_keys, bytes_of(""), key_hash);
    return key && key->until > now;
}

void holds_sweep(struct holds *holds, weir_time now)
{
    if (now < holds->swept_at + MEMORY) {
        return;
    }
    holds->swept_at = now;
    LIST_EACH (hold, &holds->all, struct hold, link) {
        if (hold->until < now - MEMORY) {
            drop(hold);
        }
    }
}

void holds_free(struct holds *holds)
{
    LIST_EACH (hold, &holds->all, struct hold, link) {
        free(hold);
    }
    map_free(&holds->rows);
    map_free(&holds->keys);
    map_free(&holds->stalled_keys);
}
