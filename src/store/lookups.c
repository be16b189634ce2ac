#include "store/lookups.h"

#define ANY_SEGMENT (-1)

struct stored_key *key_search_add(struct key_search *search, const weir_message *message)
{
    size_t known = search->keys.items.count;
    struct stored_key *key =
        hash_set_get(&search->keys, search->database, letters_key_hash(message->key), sizeof *key);
    if (key && (search->keys.items.count > known || message->position.at < key->lowest)) {
        key->lowest = message->position.at;
    }
    return key;
}

#define ROWS_THAT_COUNT ROWS_OF_KEY " AND (?3 = 0 OR state = 'waiting')"

#define IS_AHEAD_OF_ALL "(position <= ?4 OR ?5 NOT IN (segment, -1))"

/* The newest row is nearly always ahead of all that ask, and if it is not then the oldest is. */
static void ask(struct key_search *search, struct stored_key *key)
{
    const struct source *source = search->store->context.source;
    bool partitioned = source && source->traits.shape == SHAPE_PARTITIONED;
    struct value consumer = search->store->consumer;
    struct value hash = as_integer(key->item.hash);
    struct value waiting_only = as_integer(search->waiting_only);
    database_send(
        search->database,
        SQL("SELECT state <> 'waiting', CASE WHEN " IS_AHEAD_OF_ALL " THEN ?4 ELSE coalesce("
            " (SELECT ?4" ROWS_THAT_COUNT " AND " IS_AHEAD_OF_ALL
            " ORDER BY key_hash, number LIMIT 1),"
            " (SELECT min(position) FROM (SELECT position" ROWS_THAT_COUNT NEWEST_FIRST ") p))"
            " END" ROWS_THAT_COUNT NEWEST_FIRST " LIMIT 1",
            consumer, hash, waiting_only, as_integer(key->lowest),
            as_integer(partitioned ? (int64_t)search->segment : ANY_SEGMENT)),
        &key->reply);
    if (search->counts) {
        database_send(search->database,
                      SQL("SELECT count(*) FROM (SELECT 1" ROWS_THAT_COUNT NEWEST_FIRST
                          " LIMIT ?4) p",
                          consumer, hash, waiting_only, as_integer(MAX_PARKED_LETTERS + 1)),
                      &key->counted);
    }
}

bool key_search_run(struct key_search *search)
{
    LIST_EACH (key, &search->keys.items, struct stored_key, item.link) {
        ask(search, key);
    }
    if (!database_wait(search->database)) {
        return false;
    }
    LIST_EACH (key, &search->keys.items, struct stored_key, item.link) {
        key->has_rows = key->reply.count > 0;
        key->ends_dead = key->has_rows && key->reply.cells[0].integer;
        key->behind_from = key->has_rows ? key->reply.cells[1].integer : INT64_MAX;
        key->count = reply_integer(&key->counted);
    }
    return true;
}

struct looking {
    struct sql_store *store;
    struct key_lookup *lookup;
};

static bool look_up(struct database *database, void *argument)
{
    const struct looking *looking = argument;
    struct key_lookup *lookup = looking->lookup;
    struct key_search search = {.store = looking->store,
                                .database = database,
                                .segment = lookup->segment,
                                .waiting_only = lookup->waiting_only};
    struct stored_key **keys = database_take(database, lookup->count, sizeof(struct stored_key *));
    for (size_t i = 0; keys && i < lookup->count; i++) {
        if (lookup->messages[i]->key.size > 0) {
            keys[i] = key_search_add(&search, lookup->messages[i]);
        }
    }
    database_use_indexes(database);
    if (!keys || !key_search_run(&search)) {
        return false;
    }
    for (size_t i = 0; i < lookup->count; i++) {
        lookup->behind[i] = keys[i] && stored_key_is_ahead_of(keys[i], lookup->messages[i]);
    }
    return false;
}

enum outcome lookups_run(void *owner, struct job *job)
{
    struct sql_store *store = owner;
    struct looking looking = {.store = store, .lookup = CONTAINER_OF(job, struct key_lookup, job)};
    database_transact(&store->writer.database, INTENT_READ, look_up, &looking);
    return store_outcome(store, &store->writer.database, &job->error);
}
