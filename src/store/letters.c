/* Writing and finding dead letters.
 *
 * Whoever writes letters first takes their numbers from the consumer's row, and so holds its lock.
 * That makes numbers commit in order, and a reader that goes by them misses none. */
#include "store/parts.h"

struct write_task {
    struct sql_store *store;
    struct store_write *write;
    bool fenced;
};

static struct value as_key_hash(weir_bytes key)
{
    return as_integer((int64_t)bytes_hash(key, 0));
}

/* Of the rows that share the id 17, the letters are 17, 17.2, 17.3 and so on. */
static struct value as_letter_id(struct database *database, const weir_message *message)
{
    if (message->ordinal == 0) {
        return as_bytes(message->id);
    }
    weir_bytes id = arena_format(&database->arena, "%s.%u", message->id.data, message->ordinal + 1);
    if (!id.data) {
        database_out_of_memory(database);
    }
    return as_bytes(id);
}

static bool fits(struct sql_store *store, struct database *database, struct stored_message *letter)
{
    const weir_message *message = letter->message;
    struct reply found = database_ask(
        database, SQL("SELECT count(*), count(*) FILTER (WHERE position <= ?4),"
                      " count(*) FILTER (WHERE id = ?5)"
                      " FROM weir_letters WHERE consumer = ?1 AND key_hash = ?2 AND key = ?3",
                      store->consumer, as_key_hash(message->key), as_bytes(message->key),
                      as_integer(message->position.at), as_letter_id(database, message)));
    enum { OF_KEY, AHEAD, ITSELF };
    if (found.count == 0 || found.cells[ITSELF].integer > 0) {
        letter->result = RESULT_DEAD;
    } else if (found.cells[AHEAD].integer == 0) {
        letter->result = RESULT_NOTHING_AHEAD;
    } else {
        letter->result =
            found.cells[OF_KEY].integer > MAX_PARKED_LETTERS ? RESULT_FULL : RESULT_DEAD;
    }
    return letter->result == RESULT_DEAD;
}

static const char *state_of(const struct stored_message *letter)
{
    if (letter->message->defect) {
        return "unusable";
    }
    return letter->as == STORED_BEHIND ? "parked" : "failed";
}

static void insert(struct sql_store *store, struct database *database,
                   const struct store_write *write, const struct stored_message *letter,
                   int64_t number)
{
    const weir_message *message = letter->message;
    struct buffer attributes = {0};
    attributes_encode(&attributes, message);
    if (attributes.failed) {
        database_out_of_memory(database);
    }
    database_send(database,
                  SQL("INSERT INTO weir_letters VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, {now}, "
                      "?10, ?11, ?12)"
                      " ON CONFLICT (consumer, id) DO UPDATE SET state = ?8, attempts = ?9,"
                      " failed_at = excluded.failed_at, error = ?10 WHERE ?8 <> 'parked'",
                      store->consumer, as_integer(number), as_letter_id(database, message),
                      as_bytes(message->key), as_key_hash(message->key),
                      as_integer(write->progress.segment), as_integer(message->position.at),
                      as_text(state_of(letter)),
                      as_integer(letter->as == STORED_BEHIND ? 0 : message->attempt),
                      as_bytes(bytes_of(message->reason ? message->reason : message->defect)),
                      as_bytes(buffer_bytes(&attributes)), as_bytes(message->body)),
                  NULL);
    buffer_free(&attributes);
}

static bool write_letters(struct sql_store *store, struct database *database,
                          struct store_write *write)
{
    struct reply first =
        database_ask(database, SQL("UPDATE weir_consumers SET last_letter = last_letter + ?2"
                                   " WHERE consumer = ?1 RETURNING last_letter - ?2 + 1",
                                   store->consumer, as_integer((int64_t)write->count)));
    bool all_fit = true;
    for (size_t i = 0; i < write->count && !database->fault; i++) {
        struct stored_message *letter = &write->messages[i];
        struct reply marked = {.changed = 1};
        letter->result = RESULT_DEAD;
        if (write->seen) {
            seen_mark(store, database, letter->message->id, &marked);
            database_wait(database);
        }
        if (marked.changed == 0) {
            continue;
        }
        if (letter->as != STORED_BEHIND || fits(store, database, letter)) {
            insert(store, database, write, letter, reply_integer(&first) + (int64_t)i);
        } else {
            all_fit = false;
        }
    }
    return all_fit;
}

static bool writes(const struct store_write *write)
{
    return write->count > 0 || write->progress.to.at != write->progress.from.at;
}

static bool apply_write(struct database *database, void *argument)
{
    struct write_task *task = argument;
    struct sql_store *store = task->store;
    struct store_write *write = task->write;
    const struct progress *progress = &write->progress;
    if (progress->present) {
        bool stands = writes(write) ? segments_advance(store, database, progress)
                                    : segments_check(store, database, progress, false);
        task->fenced = !stands;
    }
    if (task->fenced) {
        return false;
    }
    return write->count == 0 || write_letters(store, database, write);
}

enum outcome letters_write(void *owner, struct job *job)
{
    struct sql_store *store = owner;
    struct database *database = &store->writer.database;
    struct store_write *write = CONTAINER_OF(job, struct store_write, job);
    struct write_task task = {.store = store, .write = write};
    database_transact(database, writes(write) ? INTENT_WRITE : INTENT_READ, apply_write, &task);
    enum outcome outcome = store_outcome(store, database, &job->error);
    if (write->release) {
        claims_release(store, database, write->progress.segment);
    }
    return outcome == OUTCOME_DONE && task.fenced ? segments_fenced(&job->error) : outcome;
}

struct finding {
    struct sql_store *store;
    const struct key_lookup *lookup;
    struct reply *replies;
};

static bool find_ahead(struct database *database, void *argument)
{
    struct finding *finding = argument;
    const struct key_lookup *lookup = finding->lookup;
    finding->replies = database_take(database, lookup->count, sizeof *finding->replies);
    for (size_t i = 0; finding->replies && i < lookup->count; i++) {
        const weir_message *message = lookup->messages[i];
        if (message->key.size > 0) {
            database_send(database,
                          SQL("SELECT 1 FROM weir_letters WHERE consumer = ?1 AND key_hash = ?2"
                              " AND key = ?3 AND position <= ?4 LIMIT 1",
                              finding->store->consumer, as_key_hash(message->key),
                              as_bytes(message->key), as_integer(message->position.at)),
                          &finding->replies[i]);
        }
    }
    return true;
}

enum outcome letters_find_ahead(void *owner, struct job *job)
{
    struct sql_store *store = owner;
    struct database *database = &store->writer.database;
    struct key_lookup *lookup = CONTAINER_OF(job, struct key_lookup, job);
    struct finding finding = {.store = store, .lookup = lookup};
    if (!database_transact(database, INTENT_READ, find_ahead, &finding)) {
        database->uncertain = false;
        return store_outcome(store, database, &job->error);
    }
    for (size_t i = 0; i < lookup->count; i++) {
        lookup->behind[i] = finding.replies[i].count > 0;
    }
    return OUTCOME_DONE;
}

void letters_delete(struct sql_store *store, struct database *database, weir_bytes id,
                    struct reply *reply)
{
    database_send(database,
                  SQL("DELETE FROM weir_letters WHERE consumer = ?1 AND id = ?2", store->consumer,
                      as_bytes(id)),
                  reply);
}

/* The sizes are added up first, so that only a page's worth of bodies is ever read. */
struct reply letters_read(struct sql_store *store, struct database *database,
                          const struct letter_query *query)
{
    return database_ask(
        database,
        SQL("WITH page AS (SELECT number, length(body) + length(attributes) AS size"
            "  FROM weir_letters l WHERE consumer = ?1 AND number > ?2"
            "  AND (?3 IS NULL OR id = ?3) AND (?4 IS NULL OR key = ?4)"
            "  AND (?5 = 0 OR ((number <= ?6 OR state = 'parked') AND (length(key) = 0"
            "   OR ?3 IS NOT NULL OR NOT EXISTS (SELECT 1 FROM weir_letters e"
            "    WHERE e.consumer = ?1 AND e.key_hash = l.key_hash AND e.key = l.key"
            "    AND e.number < l.number"
            "    AND (e.number <= ?2 OR (e.number > ?6 AND e.state <> 'parked'))))))"
            "  ORDER BY number LIMIT ?7),"
            " sums AS (SELECT number, sum(size) OVER (ORDER BY number) - size AS earlier FROM page)"
            " SELECT number, id, key, body, attributes, error, attempts, failed_at, state"
            " FROM weir_letters WHERE consumer = ?1"
            " AND number IN (SELECT number FROM sums WHERE earlier <= ?8) ORDER BY number",
            store->consumer, as_integer(query->after), as_bytes_or_null(query->id),
            as_bytes_or_null(query->key), as_integer(query->in_turn), as_integer(query->newest),
            as_integer(query->max_count), as_integer((int64_t)MIN(query->max_bytes, INT64_MAX))));
}
