/* `sql:`: the user's statements, run for each message in the store's transaction. */
#include "base/error.h"
#include "client/sql/postgres.h"
#include "client/sql/script.h"
#include "port/sink.h"

static const char *statements_of(const struct settings *settings)
{
    return settings->sink ? after_prefix(settings->sink, "sql:") : NULL;
}

static bool matches(const struct settings *settings)
{
    return statements_of(settings) != NULL;
}

static weir_status describe(const struct settings *settings, struct sink_traits *traits,
                            weir_error *error)
{
    *traits = (struct sink_traits){
        .grouping = GROUP_BATCH, .keeps_order = true, .transactional = true, .needs_store = true};
    /* Unless one is given, the store is a table's own database, or else SQLite. */
    bool postgres = postgres_matches(settings->store ? settings->store : settings->source);
    struct arena arena = {0};
    struct sql_script script;
    weir_error cause;
    weir_status status = sql_script_parse(&script, &arena, statements_of(settings),
                                          postgres ? FLAVOUR_POSTGRES : FLAVOUR_SQLITE,
                                          SQL_MESSAGE_PARAMETERS, &cause);
    arena_free(&arena);
    if (status != WEIR_OK) {
        return error_set(error, status, "sink: %s", cause.message);
    }
    if (script.count == 0) {
        return error_set(error, WEIR_INVALID,
                         "sink: sql: needs a statement, as in sql:INSERT INTO log VALUES (:body)");
    }
    return WEIR_OK;
}

static weir_status open_sql(struct sink **sink, const struct adapter_context *context,
                            const struct sink_traits *traits, weir_error *error)
{
    struct effect effect = {.statements = statements_of(context->settings)};
    return context->store->ops->open_sink(context->store, &effect, traits, sink, error);
}

const struct sink_kind sql_sink = {.matches = matches, .describe = describe, .open = open_sql};
