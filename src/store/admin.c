/* Reading a consumer's state, and listing and dropping its dead letters. */
#include "store/admin.h"

#include <errno.h>
#include <unistd.h>

#include "base/error.h"
#include "client/sql/sqlite.h"
#include "store/parts.h"

#define LETTERS_IN_A_PAGE 200
#define BYTES_IN_A_PAGE (4 * MIB)

weir_status store_attach(struct store **out, const struct adapter_context *context, bool create,
                         weir_error *error)
{
    const char *path = sqlite_path(context->settings->store);
    enum file_mode file_mode = create ? FILE_CREATE : FILE_EXISTING;
    if (!create && path && access(path, F_OK) != 0 && errno == ENOENT) {
        file_mode = FILE_SCRATCH;
    }
    struct sql_store *store;
    weir_status status = store_new(&store, context, file_mode, error);
    if (status != WEIR_OK) {
        return status;
    }
    /* With no lock file, no consumer has any claim. */
    if (path && (store->lock_file = lock_file_open(path, false)) < 0 && errno != ENOENT) {
        status = error_system(error, errno, "cannot open the store's lock file %s-weir", path);
        store_free(store);
        return status;
    }
    *out = &store->store;
    return WEIR_OK;
}

struct summarizing {
    struct sql_store *store;
    struct store_summary *summary;
};

static bool summarize(struct database *database, void *argument)
{
    struct sql_store *store = ((struct summarizing *)argument)->store;
    struct store_summary *summary = ((struct summarizing *)argument)->summary;
    *summary = (struct store_summary){.label = store->label};
    if (!schema_find(store, database)) {
        return false;
    }
    struct reply consumers = database_ask(
        database, SQL("SELECT count(*) FROM weir_consumers WHERE consumer = ?1", store->consumer));
    summary->known = reply_integer(&consumers) > 0;
    struct reply letters = database_ask(
        database, SQL("SELECT count(*) FROM weir_letters WHERE consumer = ?1", store->consumer));
    summary->letters = (uint64_t)reply_integer(&letters);
    struct stored_segments segments = segments_read(store, database);
    summary->segments = database_take(database, segments.count, sizeof *summary->segments);
    for (size_t i = 0; summary->segments && i < segments.count; i++) {
        const struct stored_segment *segment = &segments.items[i];
        summary->segments[summary->segment_count++] =
            (struct segment_summary){segment->range, segment->position, segment->owner};
    }
    return false;
}

weir_status store_summarize(struct store *base, struct store_summary *summary, weir_error *error)
{
    struct summarizing summarizing = {sql_store_of(base), summary};
    return store_transact(summarizing.store, INTENT_READ, summarize, &summarizing, error);
}

struct selection {
    struct sql_store *store;
    struct letter_query query;
    struct reply reply;
};

static bool read_page(struct database *database, void *argument)
{
    struct selection *selection = argument;
    selection->reply = (struct reply){0};
    if (schema_find(selection->store, database)) {
        selection->reply = letters_read(selection->store, database, &selection->query);
    }
    return false;
}

/* No transaction is open while the visitor runs, so it may be as slow as it likes. */
weir_status store_list_letters(struct store *base, const char *id, const char *key,
                               letter_visitor *visit, void *user, weir_error *error)
{
    struct sql_store *store = sql_store_of(base);
    struct selection selection = {
        .store = store,
        .query = {
            .id = id, .key = key, .max_count = LETTERS_IN_A_PAGE, .max_bytes = BYTES_IN_A_PAGE}};
    struct json_parser parser = {0};
    weir_status status = WEIR_OK;
    for (bool more = true; more;) {
        status = store_transact(store, INTENT_READ, read_page, &selection, error);
        more = status == WEIR_OK && selection.reply.count > 0;
        for (size_t i = 0; more && i < selection.reply.count; i++) {
            const struct value *row = reply_row(&selection.reply, i);
            weir_message message = {.id = row[COLUMN_ID].bytes,
                                    .key = row[COLUMN_KEY].bytes,
                                    .body = row[COLUMN_BODY].bytes,
                                    .attempt = (uint32_t)row[COLUMN_ATTEMPTS].integer};
            status = attributes_decode(&message, row[COLUMN_ATTRIBUTES].bytes,
                                       &store->writer.database.arena, &parser, error);
            more = status == WEIR_OK &&
                   visit(&message, row[COLUMN_ERROR].bytes, row[COLUMN_FAILED_AT].integer, user);
            selection.query.after = row[COLUMN_NUMBER].integer;
        }
    }
    json_parser_free(&parser);
    return status;
}

static bool drop(struct database *database, void *argument)
{
    struct selection *selection = argument;
    if (!schema_find(selection->store, database)) {
        return false;
    }
    database_send(database,
                  SQL("DELETE FROM weir_letters WHERE consumer = ?1"
                      " AND (?2 IS NULL OR id = ?2) AND (?3 IS NULL OR key = ?3)",
                      selection->store->consumer, as_bytes_or_null(selection->query.id),
                      as_bytes_or_null(selection->query.key)),
                  &selection->reply);
    return true;
}

weir_status store_drop_letters(struct store *base, const char *id, const char *key,
                               uint64_t *dropped, weir_error *error)
{
    struct selection selection = {.store = sql_store_of(base), .query = {.id = id, .key = key}};
    weir_status status = store_transact(selection.store, INTENT_WRITE, drop, &selection, error);
    if (status == WEIR_OK && dropped) {
        *dropped = (uint64_t)selection.reply.changed;
    }
    return status;
}
