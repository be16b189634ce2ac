/* What the options ask of a table, and the name that they give its consumer. */
#include "base/error.h"
#include "client/sql/postgres.h"
#include "client/sql/sqlite.h"
#include "source/table/reader.h"

static weir_status select_column(struct table_options *options, struct arena *arena,
                                 const struct named_part *part, bool in_template, weir_error *error)
{
    struct selector selector = part->selector;
    if (selector.kind != SELECT_COLUMN && selector.kind != SELECT_ATTRIBUTE) {
        return WEIR_OK;
    }
    struct selected *selected = options->selected;
    const struct selected *end = selected + options->selected_count;
    while (selected < end && strcmp(selected->attribute, selector.name) != 0) {
        selected++;
    }
    selected->is_in_template = selected->is_in_template || in_template;
    selected->is_attribute = selected->is_attribute || !in_template;
    if (selected < end) {
        return WEIR_OK;
    }
    options->selected_count++;
    selected->option = part->option;
    selected->attribute = selector.name;
    return name_parse(arena, part->option, selector.name, &selected->column, error);
}

static weir_status select_columns(struct table_options *options, const struct named_part *named,
                                  struct arena *arena, weir_error *error)
{
    const struct settings *settings = options->settings;
    const struct named_part attributes[] = {
        {.option = "id-from", .selector = settings->id_from},
        {.option = "key", .selector = settings->key},
        {.option = "limit-key", .selector = settings->limit_key},
        {.option = "tag", .selector = settings->tag},
        {.option = "cost", .selector = settings->cost.selector},
        {.option = "filter", .selector = settings->filter.selector}};
    size_t room = COUNT_OF(attributes) + TRACE_FIELD_COUNT;
    for (const struct named_part *part = named; part; part = part->next) {
        room++;
    }
    for (const struct stated_cost *cost = settings->stated_costs; cost; cost = cost->next) {
        room++;
    }
    options->selected = arena_take_zeroed(arena, room * sizeof *options->selected);
    options->cells = arena_take(arena, room * sizeof *options->cells);
    weir_status status = options->selected && options->cells ? WEIR_OK : error_no_memory(error);
    for (size_t i = 0; status == WEIR_OK && i < COUNT_OF(attributes); i++) {
        status = select_column(options, arena, &attributes[i], false, error);
    }
    for (const struct stated_cost *cost = settings->stated_costs; status == WEIR_OK && cost;
         cost = cost->next) {
        struct named_part part = {.option = cost->option, .selector = cost->selector};
        status = select_column(options, arena, &part, false, error);
    }
    for (const struct named_part *part = named; status == WEIR_OK && part; part = part->next) {
        status = select_column(options, arena, part, true, error);
    }
    options->named_count = options->selected_count;
    return status;
}

weir_status table_parse_options(struct table_options *options, const struct settings *settings,
                                const struct named_part *named, struct arena *arena,
                                weir_error *error)
{
    const struct table_settings *own = table_settings(settings);
    const struct {
        const char *option, *text;
        struct name *name;
    } names[] = {
        {"id-column", own->id_column ? own->id_column : "id", &options->id},
        {"body-column", own->body_column ? own->body_column : "body", &options->body},
        {"notify-channel", own->notify_channel, &options->channel},
        {"order-column", own->order_column, &options->order},
    };
    *options = (struct table_options){
        .settings = settings,
        .max_body = own->consume == CONSUME_DELETE ? UINT64_MAX : settings->max_message_size};
    if (!own->table) {
        return error_set(error, WEIR_INVALID,
                         "source: a database needs the table to read, such as --table events");
    }
    weir_status status = table_name_parse(arena, own->table, &options->table, error);
    for (size_t i = 0; status == WEIR_OK && i < COUNT_OF(names); i++) {
        if (names[i].text) {
            status = name_parse(arena, names[i].option, names[i].text, names[i].name, error);
        }
    }
    return status == WEIR_OK ? select_columns(options, named, arena, error) : status;
}

/* Which database an address leads to, whatever its role, password and options. */
static weir_status name_database(const char *address, struct arena *arena, const char **name,
                                 weir_error *error)
{
    const char *path = sqlite_path(address);
    struct postgres_name server = {"none"};
    while (path && after_prefix(path, "./")) {
        path += 2;
    }
    weir_status status =
        postgres_matches(address) ? postgres_describe(address, &server, error) : WEIR_OK;
    if (status == WEIR_OK) {
        *name = arena_format(arena, "%s%s", path ? "sqlite:" : "", path ? path : server.text).data;
        status = *name ? WEIR_OK : error_no_memory(error);
    }
    return status;
}

/* A store in the table's own database moves with it, so there the name leaves the address out.
 * The usual spellings of one table give one name: another name would read it all again. */
weir_status table_derive_name(const struct table_options *options, struct arena *arena,
                              const char **name, weir_error *error)
{
    const struct settings *settings = options->settings;
    const char *source = "", *store = "";
    weir_status status = name_database(settings->source, arena, &source, error);
    if (status == WEIR_OK) {
        status = name_database(settings->store ? settings->store : settings->source, arena, &store,
                               error);
    }
    if (status != WEIR_OK) {
        return status;
    }
    const char *schema = options->table.schema.folded;
    if (!schema || strcmp(schema, sqlite_path(source) ? "main" : "public") == 0) {
        schema = "";
    }
    bool apart = strcmp(source, store) != 0;
    const char *kind = apart ? "" : "table:";
    if (table_settings(settings)->consume == CONSUME_DELETE) {
        kind = "outbox:";
    }
    *name = arena_format(arena, "%s%s%s%s%s%s", kind, apart ? source : "", apart ? "/" : "", schema,
                         *schema ? "." : "", options->table.table.folded)
                .data;
    return *name ? WEIR_OK : error_no_memory(error);
}

weir_status table_find_store(struct table_options *options, struct arena *arena, weir_error *error)
{
    const struct settings *settings = options->settings;
    const char *source = "", *store = "";
    if (!settings->store) {
        return WEIR_OK;
    }
    weir_status status = name_database(settings->source, arena, &source, error);
    if (status == WEIR_OK) {
        status = name_database(settings->store, arena, &store, error);
    }
    options->holds_store = status == WEIR_OK && strcmp(source, store) == 0;
    return status;
}
