/* Getting a store ready for a run. */
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/error.h"
#include "client/sql/sqlite.h"
#include "store/store.h"
#include "store/waiting/waiting.h"

/* Another process may be running a long `setup`. */
#define OPENING_LOCK_TIMEOUT WEIR_SECONDS(60)

struct opening {
    struct sql_store *store;
    bool has_segments;
    struct position start;
};

/* The sink's text may hold secrets, so only this is kept. */
static int64_t digest_of_sink(const struct settings *settings)
{
    bool handled = settings->handler || settings->batch_handler;
    return (int64_t)bytes_hash(bytes_trim(bytes_of(handled ? "handler" : settings->sink)),
                               settings->sink_seed);
}

static bool has_begun(struct sql_store *store, struct database *database,
                      struct stored_segments segments)
{
    for (size_t i = 0; i < segments.count; i++) {
        if (segments.items[i].moved || segments.items[i].owner) {
            return true;
        }
    }
    struct reply seen = database_ask(
        database, SQL("SELECT 1 FROM weir_seen WHERE consumer = ?1 LIMIT 1", store->consumer));
    return seen.count > 0;
}

/* A second job on the same source would silently begin where the first had got to. Until the first
 * has got anywhere, a new sink is only a mended mistake. */
static void check_sink(struct sql_store *store, struct database *database,
                       struct stored_segments segments)
{
    const struct settings *settings = store->context.settings;
    bool can_reset = segments.count > 0 && !store->context.source->traits.segmented;
    struct value digest = as_integer(digest_of_sink(settings));
    struct reply stored =
        database_ask(database, SQL("SELECT sink_digest FROM weir_consumers WHERE consumer = ?1",
                                   store->consumer));
    if (settings->name_is_derived && reply_integer(&stored) != digest.integer &&
        has_begun(store, database, segments)) {
        database_refuse(database, WEIR_INVALID,
                        "%s holds this source's progress into a different sink, or with another "
                        "method, body or results. For a second job, "
                        "give it a `name` of its own; %sto carry on with the new sink, set `name` "
                        "to \"%s\"",
                        store->label, can_reset ? "to start again, run `weir reset`; " : "",
                        settings->name);
    }
    database_send(database,
                  SQL("UPDATE weir_consumers SET sink_digest = ?2 WHERE consumer = ?1",
                      store->consumer, digest),
                  NULL);
}

static void note_furthest(struct sql_store *store, struct database *database,
                          struct stored_segments segments)
{
    struct source *source = store->context.source;
    if (segments.count == 0 || !source->ops->note_furthest) {
        return;
    }
    const struct position *furthest = &segments.items[0].position;
    const struct anchor *anchor = NULL;
    for (size_t i = 0; i < segments.count; i++) {
        const struct stored_segment *segment = &segments.items[i];
        if (segment->position.at > furthest->at) {
            furthest = &segment->position;
        }
        const struct done_section *marked = marks_highest(store, database, segment->range.id);
        if (marked && marked->anchor.at > segment->position.at &&
            (!anchor || marked->anchor.at > anchor->at)) {
            anchor = &marked->anchor;
        }
    }
    source->ops->note_furthest(source, furthest, anchor);
}

static bool register_consumer(struct database *database, void *argument)
{
    struct opening *opening = argument;
    struct sql_store *store = opening->store;
    struct source *source = store->context.source;
    struct stored_segments segments = {0};
    schema_make(store, database);
    schema_run_setup(store, database);
    if (source) {
        schema_add_consumer(store, database, source->traits.shape);
        segments = segments_read(store, database);
        opening->has_segments = segments.count > 0;
        source->has_positions = opening->has_segments;
        check_sink(store, database, segments);
    }
    /* Last, since making them keeps running processes from writing letters until the commit. */
    store->store.keeps_waits = side_tables_make(store, database);
    if (!store->store.keeps_waits) {
        side_tables_warn(store, database);
    }
    note_furthest(store, database, segments);
    return !store->context.probing;
}

static bool lay_out(struct database *database, void *argument)
{
    struct opening *opening = argument;
    struct sql_store *store = opening->store;
    schema_lock(store, database);
    if (segments_read(store, database).count == 0) {
        segments_lay_out(store, database, store->context.source->traits.shape, &opening->start);
    }
    return true;
}

static weir_status prepare_tables(struct sql_store *store, struct database *database,
                                  weir_error *error)
{
    struct source *source = store->context.source;
    struct opening opening = {.store = store};
    if (!database_transact(database, INTENT_WRITE, register_consumer, &opening)) {
        return store_error(store, database, error);
    }
    if (store->store.keeps_waits && !store->context.probing && !repair_check(store, database)) {
        return store_error(store, database, error);
    }
    if (!source || store->context.probing || opening.has_segments) {
        return WEIR_OK;
    }
    bool has_position =
        source->traits.shape == SHAPE_SINGLE || source->traits.shape == SHAPE_HASHED;
    if (!has_position && !source->traits.segmented) {
        return WEIR_OK;
    }
    const char *target = store->context.settings->start == START_END ? "end" : "start";
    weir_status status = has_position
                             ? source->ops->locate(source, 0, target, NULL, &opening.start, error)
                             : WEIR_OK;
    if (status == WEIR_OK && !database_transact(database, INTENT_WRITE, lay_out, &opening)) {
        status = store_error(store, database, error);
    }
    return status;
}

/* A probe must make no file, so it asks whether a run could. */
static weir_status file_mode_for_probe(const char *path, enum file_mode *file_mode,
                                       weir_error *error)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    *file_mode = access(path, F_OK) == 0 ? FILE_EXISTING : FILE_SCRATCH;
    if (access(dirname(copy), W_OK | X_OK) != 0) {
        return error_system(error, errno, "cannot write in the folder of sqlite:%s", path);
    }
    return WEIR_OK;
}

/* The database must exist before its lock file can. */
static weir_status open_lock_file(struct sql_store *store, const char *path, weir_error *error)
{
    if (store->context.probing) {
        store->lock_file = lock_file_open(path, false);
        return WEIR_OK;
    }
    sqlite3 *sqlite;
    weir_status status = sqlite_open(&sqlite, path, DATABASE_CREATE, OPENING_LOCK_TIMEOUT, error);
    if (status == WEIR_OK && (store->lock_file = lock_file_open(path, true)) < 0) {
        status = error_system(error, errno, "cannot open the store's lock file %s-weir", path);
    }
    sqlite3_close(sqlite);
    return status;
}

static weir_status get_ready(struct sql_store *store, const char *path, weir_error *error)
{
    const char *setup = store->context.settings->setup;
    weir_status status = sql_script_parse(&store->setup, &store->arena, setup ? setup : "",
                                          store->dialect->flavour, SQL_NO_PARAMETERS, error);
    if (status == WEIR_OK && path) {
        status = open_lock_file(store, path, error);
    }
    if (status == WEIR_OK) {
        /* On a connection of its own, so that nothing that `setup` sets can reach the others. */
        struct database database = store_database(store);
        database.lock_timeout = OPENING_LOCK_TIMEOUT;
        database.reply_timeout = WEIR_FOREVER;
        status = prepare_tables(store, &database, error);
        database_close(&database);
    }
    if (status == WEIR_OK) {
        status = workers_new(&store->heartbeat.workers, store->context.loop, 1, error);
    }
    if (status == WEIR_OK) {
        status = workers_new(&store->writer.workers, store->context.loop, 1, error);
    }
    return status;
}

weir_status store_open(struct store **out, const struct adapter_context *context, weir_error *error)
{
    const char *path = sqlite_path(context->settings->store);
    enum file_mode file_mode = FILE_CREATE;
    struct sql_store *store = NULL;
    weir_status status =
        path && context->probing ? file_mode_for_probe(path, &file_mode, error) : WEIR_OK;
    if (status == WEIR_OK) {
        status = store_new(&store, context, file_mode, error);
    }
    if (status != WEIR_OK) {
        return status;
    }
    status = get_ready(store, path, error);
    if (status != WEIR_OK) {
        store_free(store);
        return status;
    }
    *out = &store->store;
    return WEIR_OK;
}
