/* Reading the rows of weir_letters, which hold dead letters and waiting messages alike. */
#include "store/parts.h"

int64_t letters_key_hash(weir_bytes key)
{
    return (int64_t)bytes_hash(key, 0);
}

void letters_delete(struct sql_store *store, struct database *database, weir_bytes id,
                    struct reply *reply)
{
    database_send(database,
                  SQL("DELETE FROM weir_letters WHERE consumer = ?1 AND id = ?2", store->consumer,
                      as_bytes(id)),
                  reply);
}

/* The sizes are added up first, so that only a page's worth of bodies is ever read. The state is
 * written out, since only then can the index of dead letters serve. */
#define READ_PAGE(state)                                                                           \
    "WITH page AS (SELECT number, " LETTER_SIZE " AS size"                                         \
    "  FROM weir_letters WHERE consumer = ?1 AND number > ?2 AND " state                           \
    "  AND (?3 IS NULL OR id = ?3) AND (?4 IS NULL OR key = ?4) ORDER BY number LIMIT ?5),"        \
    " sums AS (SELECT number, sum(size) OVER (ORDER BY number) - size AS earlier FROM page)"       \
    " SELECT " LETTER_COLUMNS " FROM sums s"                                                       \
    " LEFT JOIN weir_letters l ON l.consumer = ?1 AND l.number = s.number"                         \
    " WHERE earlier <= ?6 ORDER BY s.number"

struct reply letters_read(struct sql_store *store, struct database *database,
                          const struct letter_query *query)
{
    const char *sql =
        query->waiting ? READ_PAGE("state = 'waiting'") : READ_PAGE("state <> 'waiting'");
    database_use_indexes(database);
    return database_ask(database, SQL(sql, store->consumer, as_integer(query->after),
                                      as_bytes_or_null(query->id), as_bytes_or_null(query->key),
                                      as_integer(query->max_count),
                                      as_integer((int64_t)MIN(query->max_bytes, INT64_MAX))));
}

weir_message *letters_restore(struct database *database, const struct value *row,
                              struct json_parser *parser, struct message_batch *batch)
{
    struct arena *arena = &batch->arena;
    weir_message *message = message_batch_add(batch);
    if (!message) {
        database_out_of_memory(database);
        return NULL;
    }
    weir_bytes id = row[COLUMN_ID].bytes;
    weir_error error;
    message->id = id; /* for the error */
    if (attributes_decode(message, row[COLUMN_ATTRIBUTES].bytes, arena, parser, &error) !=
        WEIR_OK) {
        database_fail(database, error.status == WEIR_INVALID ? SQL_BROKEN : SQL_UNAVAILABLE,
                      &error);
        return NULL;
    }
    message->from_store = true;
    const char *suffix = message->ordinal > 0 ? memrchr(id.data, '.', id.size) : NULL;
    message->id =
        arena_copy(arena, (weir_bytes){id.data, suffix ? (size_t)(suffix - id.data) : id.size});
    message->key = arena_copy(arena, row[COLUMN_KEY].bytes);
    message->body = arena_copy(arena, row[COLUMN_BODY].bytes);
    message->receive_count = (uint32_t)row[COLUMN_ATTEMPTS].integer + 1;
    if (!message->id.data || !message->key.data || !message->body.data) {
        database_out_of_memory(database);
        return NULL;
    }
    return message;
}
