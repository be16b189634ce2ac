/* Writing and finding dead letters.
 *
 * Whoever writes letters first takes their numbers from the consumer's row, and so holds its lock.
 * That makes numbers commit in order, and a reader that goes by them misses none. */
#include "store/parts.h"

struct recording {
    struct sql_store *store;
    struct record *record;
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

static bool fits(struct sql_store *store, struct database *database, struct letter *letter)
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
        letter->fit = LETTER_FITS;
    } else if (found.cells[AHEAD].integer == 0) {
        letter->fit = LETTER_NOTHING_AHEAD;
    } else {
        letter->fit =
            found.cells[OF_KEY].integer > MOST_PARKED_LETTERS ? LETTER_KEY_FULL : LETTER_FITS;
    }
    return letter->fit == LETTER_FITS;
}

static const char *state_of(const struct letter *letter)
{
    if (letter->message->defect) {
        return "unusable";
    }
    return letter->follower ? "parked" : "failed";
}

static void insert(struct sql_store *store, struct database *database, const struct record *record,
                   const struct letter *letter, int64_t number)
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
                      as_integer(record->progress.segment), as_integer(message->position.at),
                      as_text(state_of(letter)),
                      as_integer(letter->follower ? 0 : message->attempt),
                      as_bytes(bytes_of(message->reason ? message->reason : message->defect)),
                      as_bytes(buffer_bytes(&attributes)), as_bytes(message->body)),
                  NULL);
    buffer_free(&attributes);
}

static bool write_letters(struct sql_store *store, struct database *database, struct record *record)
{
    struct reply first =
        database_ask(database, SQL("UPDATE weir_consumers SET last_letter = last_letter + ?2"
                                   " WHERE consumer = ?1 RETURNING last_letter - ?2 + 1",
                                   store->consumer, as_integer((int64_t)record->letter_count)));
    bool all_fit = true;
    for (size_t i = 0; i < record->letter_count && !database->fault; i++) {
        struct letter *letter = &record->letters[i];
        struct reply marked = {.changed = 1};
        letter->fit = LETTER_FITS;
        if (record->seen) {
            seen_mark(store, database, letter->message->id, &marked);
            database_wait(database);
        }
        if (marked.changed == 0) {
            continue;
        }
        if (!letter->follower || fits(store, database, letter)) {
            insert(store, database, record, letter, reply_integer(&first) + (int64_t)i);
        } else {
            all_fit = false;
        }
    }
    return all_fit;
}

static bool writes(const struct record *record)
{
    return record->letter_count > 0 || record->progress.to.at != record->progress.from.at;
}

static bool write_record(struct database *database, void *argument)
{
    struct recording *recording = argument;
    struct sql_store *store = recording->store;
    struct record *record = recording->record;
    const struct progress *progress = &record->progress;
    if (progress->present) {
        bool stands = writes(record) ? segments_advance(store, database, progress)
                                     : segments_check(store, database, progress, false);
        recording->fenced = !stands;
    }
    if (recording->fenced) {
        return false;
    }
    return record->letter_count == 0 || write_letters(store, database, record);
}

enum outcome letters_record(void *owner, struct job *job)
{
    struct sql_store *store = owner;
    struct database *database = &store->writer.database;
    struct record *record = CONTAINER_OF(job, struct record, job);
    struct recording recording = {.store = store, .record = record};
    database_transact(database, writes(record) ? INTENT_WRITE : INTENT_READ, write_record,
                      &recording);
    enum outcome outcome = store_outcome(store, database, &job->error);
    if (record->release) {
        claims_release(store, database, record->progress.segment);
    }
    return outcome == OUTCOME_DONE && recording.fenced ? segments_fenced(&job->error) : outcome;
}

struct finding {
    struct sql_store *store;
    const struct screening *screening;
    struct reply *replies;
};

static bool find_ahead(struct database *database, void *argument)
{
    struct finding *finding = argument;
    const struct screening *screening = finding->screening;
    finding->replies = database_take(database, screening->count, sizeof *finding->replies);
    for (size_t i = 0; finding->replies && i < screening->count; i++) {
        const weir_message *message = screening->messages[i];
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
    struct screening *screening = CONTAINER_OF(job, struct screening, job);
    struct finding finding = {.store = store, .screening = screening};
    if (!database_transact(database, INTENT_READ, find_ahead, &finding)) {
        database->uncertain = false;
        return store_outcome(store, database, &job->error);
    }
    for (size_t i = 0; i < screening->count; i++) {
        screening->behind[i] = finding.replies[i].count > 0;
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
