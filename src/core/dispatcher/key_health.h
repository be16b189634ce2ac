/* The health of the limit keys that have failed or been refused of late. Other keys take no memory.
 */
#ifndef WEIR_CORE_DISPATCHER_KEY_HEALTH_H
#define WEIR_CORE_DISPATCHER_KEY_HEALTH_H

#include "base/list.h"
#include "base/map.h"
#include "flow/blame.h"

struct key_health {
    struct map_entry in_map; /* by the key's hash alone */
    struct link link;
    weir_time expires;
    uint64_t limit_key_hash; /* of a key; its own hash may have a host's in it too */

    /* Since its last success. */
    bool in_trouble;
    weir_time since;
    uint32_t successes_before; /* the run's count when that began */
    uint64_t failures;         /* of different messages */
    uint32_t pauses;
    bool in_outage;
    weir_time failed_at, paused_at, paused_until;
    /* Is finding out whether it is back, and no other starts; or NULL. It is only compared. */
    const struct entry *probe;

    char name[80]; /* printable */
    bool is_host;
    char reason[200]; /* of its last pause */

    struct blame blame; /* of the key, among all */
    struct tally tally; /* among which its messages are judged */
};

/* A zeroed one is empty. */
struct key_healths {
    struct map by_hash;
    struct list by_use;
    uint32_t outages; /* keys that are in one */
};

void key_healths_free(struct key_healths *healths);

static inline struct key_health *key_health_find(const struct key_healths *healths, uint64_t hash)
{
    if (healths->by_hash.count == 0) {
        return NULL;
    }
    struct map_entry *found = map_find(&healths->by_hash, (weir_bytes){0}, hash);
    return found ? CONTAINER_OF(found, struct key_health, in_map) : NULL;
}

/* Notes trouble, and finds or makes the key's record. It may forget others. NULL without memory. */
struct key_health *key_health_fail(struct key_healths *healths, uint64_t hash, weir_time now,
                                   uint32_t successes);
void key_health_declare_outage(struct key_healths *healths, struct key_health *health);
void key_health_pause(struct key_health *health, weir_time now, weir_time until);
void key_health_succeed(struct key_healths *healths, struct key_health *health);

#endif
