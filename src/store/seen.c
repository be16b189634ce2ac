/* The ids that have had their effect: a queue's, or those from `id-from`. */
#include "io/clock.h"
#include "store/parts.h"

/* Few enough to hold up no batch for long, and far more than one adds. */
#define MAX_PRUNED_AT_ONCE 20000
#define PRUNING_PERIOD WEIR_SECONDS(10)

void seen_mark(struct sql_store *store, struct database *database, weir_bytes id,
               struct reply *reply)
{
    database_send(database,
                  SQL("INSERT INTO weir_seen VALUES (?1, ?2, {now}) ON CONFLICT DO NOTHING",
                      store->consumer, as_bytes(id)),
                  reply);
}

void seen_unmark(struct sql_store *store, struct database *database, weir_bytes id)
{
    database_send(
        database,
        SQL("DELETE FROM weir_seen WHERE consumer = ?1 AND id = ?2", store->consumer, as_bytes(id)),
        NULL);
}

weir_time seen_start(struct sql_store *store)
{
    store->marks_seen =
        !store->retrying && may_repeat_ids(&store->context.source->traits, store->context.settings);
    return store->marks_seen && store->context.settings->seen_retention > 0 ? 0 : NEVER;
}

void seen_drop_repeats(struct sql_store *store, struct database *database, weir_batch *batch)
{
    struct reply *replies = database_take(database, batch->count, sizeof *replies);
    weir_message **fresh = database_take(database, batch->count, sizeof(weir_message *));
    for (size_t i = 0; !database->fault && i < batch->count; i++) {
        const weir_message *message = batch->messages[i];
        if (store->retrying) {
            letters_delete(store, database, message->receipt, &replies[i]);
        } else {
            seen_mark(store, database, message->id, &replies[i]);
        }
    }
    size_t count = 0;
    for (size_t i = 0; database_wait(database) && i < batch->count; i++) {
        batch->messages[i]->repeat = replies[i].changed == 0;
        if (!batch->messages[i]->repeat) {
            fresh[count++] = batch->messages[i];
        }
    }
    batch->messages = fresh;
    batch->count = count;
}

struct pruning {
    struct sql_store *store;
    struct reply pruned;
};

static bool prune(struct database *database, void *argument)
{
    struct pruning *pruning = argument;
    const struct sql_store *store = pruning->store;
    database_send(
        database,
        SQL("DELETE FROM weir_seen WHERE consumer = ?1 AND id IN (SELECT id FROM weir_seen"
            " WHERE consumer = ?1 AND seen_at < {now} - ?2 ORDER BY seen_at LIMIT ?3"
            " {skip})",
            store->consumer, as_millis(store->context.settings->seen_retention),
            as_integer(MAX_PRUNED_AT_ONCE)),
        &pruning->pruned);
    return true;
}

weir_time seen_prune(struct sql_store *store, struct database *database)
{
    struct pruning pruning = {.store = store};
    bool more = database_transact(database, INTENT_WRITE, prune, &pruning) &&
                pruning.pruned.changed == MAX_PRUNED_AT_ONCE;
    return clock_now() + (more ? 0 : MIN(store->context.settings->seen_retention, PRUNING_PERIOD));
}
