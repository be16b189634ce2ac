/* What is stored of the keys of some messages, asked once for each key. A key is known by its hash:
 * two that share one are only ordered more strictly than they need be. */
#ifndef WEIR_STORE_LOOKUPS_H
#define WEIR_STORE_LOOKUPS_H

#include "store/hash_set.h"
#include "store/parts.h"

struct stored_key {
    struct hash_item item;
    int64_t lowest; /* of the positions of the messages that ask */
    struct reply reply, counted;

    /* Results. */
    bool has_rows;
    bool ends_dead;      /* its newest row is a dead letter, or is parked */
    int64_t behind_from; /* its messages from this position on have a row ahead of them */
    int64_t count;       /* of its rows, up to MAX_PARKED_LETTERS + 1; only if asked for */

    bool full; /* for a write: one of its messages has found no room */
};

struct key_search {
    struct sql_store *store;
    struct database *database;
    uint32_t segment; /* of a partitioned log */
    bool waiting_only;
    bool counts;
    struct hash_set keys;
};

/* NULL is a failure. */
struct stored_key *key_search_add(struct key_search *search, const weir_message *message);
/* Fills in the results of all. False after a failure. */
bool key_search_run(struct key_search *search);

static inline bool stored_key_is_ahead_of(const struct stored_key *key, const weir_message *message)
{
    return key->has_rows && key->behind_from <= message->position.at;
}

/* The end of a query for the rows of the key ?2, newest first: a drained queue leaves deleted rows
 * at its other end. With `=`, PostgreSQL may look for a rare key by going through all numbers. */
#define ROWS_OF_KEY " FROM weir_letters WHERE consumer = ?1 AND key_hash BETWEEN ?2 AND ?2"
#define NEWEST_FIRST " ORDER BY key_hash DESC, number DESC"
/* The end of a query for that key's last row before the number ?3. */
#define PREVIOUS_ROW                                                                               \
    " FROM weir_letters WHERE consumer = ?1 AND key_hash >= ?2 AND (key_hash, number) < (?2, "     \
    "?3)" NEWEST_FIRST " LIMIT 1"

#endif
