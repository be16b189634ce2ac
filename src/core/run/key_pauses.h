/* The limit keys that the user has paused, and when earlier pauses ended. */
#ifndef WEIR_CORE_RUN_KEY_PAUSES_H
#define WEIR_CORE_RUN_KEY_PAUSES_H

#include "base/list.h"
#include "base/map.h"

struct key_pause {
    struct map_entry in_map; /* by the key's hash alone */
    struct link link;        /* in `current` or `ended` */
    weir_time ended_at;      /* NEVER while it lasts */
};

/* A zeroed one is empty. */
struct key_pauses {
    struct map by_hash;
    struct list current, ended;
};

void key_pauses_free(struct key_pauses *pauses);

/* Pauses these keys, and ends the pauses of all others. False without memory. */
bool key_pauses_replace(struct key_pauses *pauses, const weir_bytes *keys, size_t count,
                        weir_time now);

/* The key's pause, which may have ended; or NULL. */
static inline const struct key_pause *key_pauses_find(const struct key_pauses *pauses,
                                                      uint64_t hash)
{
    if (pauses->by_hash.count == 0) {
        return NULL;
    }
    struct map_entry *found = map_find(&pauses->by_hash, (weir_bytes){0}, hash);
    return found ? CONTAINER_OF(found, struct key_pause, in_map) : NULL;
}

static inline bool key_is_paused(const struct key_pauses *pauses, uint64_t hash)
{
    const struct key_pause *pause = key_pauses_find(pauses, hash);
    return pause && pause->ended_at == NEVER;
}

#endif
