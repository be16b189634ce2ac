/* A consumer's options come from the file's top level, then from its own entry under `consumers`,
 * and then from the entry under `limits` that its `limit-name` picks. */
#include "config/file.h"

#include "base/error.h"
#include "config/config.h"
#include "config/expand.h"
#include "config/option.h"

/* Aliases and variables let a small file say a great deal. */
#define MAX_EXPANDED_SIZE (16 * MIB)
#define COST_OF_A_VALUE 256

struct loader {
    struct document *document;
    struct mapping top, limits, consumers, entry, nested;
    struct buffer place, name;
    struct expansion value;
    size_t expanded;
    weir_error *error;
};

static const char *const limit_options[] = {"rate",         "key-rate", "limit-store",
                                            "limit-outage", "tasks",    NULL};
static const char *const process_options[] = {"listen", "log-format", NULL};

static bool is_named(const struct pair *pair, const char *name)
{
    return option_names_match(bytes_of(pair->name), bytes_of(name));
}

static bool is_among(const struct pair *pair, const char *const *names)
{
    while (*names && !is_named(pair, *names)) {
        names++;
    }
    return *names != NULL;
}

static const struct pair *find_pair(const struct mapping *mapping, const char *name)
{
    for (size_t i = 0; i < mapping->count; i++) {
        if (is_named(&mapping->pairs[i], name)) {
            return &mapping->pairs[i];
        }
    }
    return NULL;
}

static const struct pair *find_limit(const struct loader *loader, const char *name)
{
    for (size_t i = 0; name && i < loader->limits.count; i++) {
        if (strcmp(loader->limits.pairs[i].name, name) == 0) {
            return &loader->limits.pairs[i];
        }
    }
    return NULL;
}

/* Starts on a value of `option`, which errors then place at `node`. */
static weir_status begin_value(struct loader *loader, const yaml_node_t *node, const char *option)
{
    expansion_clear(&loader->value);
    buffer_clear(&loader->place);
    buffer_format(&loader->place, "%s:%zu: %.*s", loader->document->path, node->start_mark.line + 1,
                  option_name_size(option), option);
    return loader->place.failed ? error_no_memory(loader->error) : WEIR_OK;
}

static weir_status add_scalar(struct loader *loader, const yaml_node_t *node)
{
    if (!node_text(node)) {
        return error_set(loader->error, WEIR_INVALID,
                         "%s: takes one value, not a list or a mapping; put quotes round it if it "
                         "starts with [ or {, as a template may",
                         loader->place.data);
    }
    size_t before = loader->value.text.size;
    weir_status status = expand(&loader->value, node_is_null(node) ? "" : node_text(node),
                                loader->place.data, loader->error);
    loader->expanded +=
        COST_OF_A_VALUE + node->data.scalar.length + loader->value.text.size - before;
    if (status == WEIR_OK && loader->expanded > MAX_EXPANDED_SIZE) {
        return error_set(loader->error, WEIR_INVALID,
                         "%s: with its aliases and variables the file is over 16MiB: shorten it",
                         loader->place.data);
    }
    return status;
}

/* An empty value restores the default. */
static weir_status end_value(struct loader *loader, weir_config *config, const char *option)
{
    if (bytes_trim(buffer_bytes(&loader->value.text)).size == 0) {
        return config_assign(config, loader->place.data, option, bytes_of(NULL), loader->error);
    }
    return config_assign_expanded(config, loader->place.data, option, &loader->value,
                                  loader->error);
}

/* A list of HTTP statuses is joined with commas. */
static weir_status set_value(struct loader *loader, weir_config *config, const char *option,
                             const struct pair *pair)
{
    const struct option *found = option_find(option);
    weir_status status = begin_value(loader, pair->key, option);
    if (status == WEIR_OK && !found) {
        return option_unknown(loader->place.data, option, loader->error);
    }
    bool listed = found &&
                  (found->type == TYPE_STATUSES || found->type == TYPE_CHOICES ||
                   found->type == TYPE_BACKOFF) &&
                  pair->value->type == YAML_SEQUENCE_NODE;
    yaml_node_t *item = listed ? document_item(loader->document, pair->value, 0) : pair->value;
    for (size_t i = 1; status == WEIR_OK && item; i++) {
        status = add_scalar(loader, item);
        item = document_item(loader->document, pair->value, i);
        buffer_add_text(&loader->value.text, item ? "," : "");
    }
    if (status == WEIR_OK && found->type == TYPE_LIMIT &&
        find_limit(loader, loader->value.text.data)) {
        return error_set(loader->error, WEIR_INVALID,
                         "%s: to share that limit, write \"limit-name: %s\"", loader->place.data,
                         loader->value.text.data);
    }
    if (status != WEIR_OK) {
        return status;
    }
    return end_value(loader, config, option);
}

static weir_status set_named_header(struct loader *loader, weir_config *config,
                                    const struct pair *pair)
{
    weir_status status = begin_value(loader, pair->key, "header");
    if (status == WEIR_OK) {
        buffer_format(&loader->value.text, "%s: ", pair->name);
        status = add_scalar(loader, pair->value);
    }
    if (status != WEIR_OK) {
        return status;
    }
    return end_value(loader, config, "header");
}

/* One header as text, or several as a mapping. */
static weir_status set_headers(struct loader *loader, weir_config *config, yaml_node_t *node)
{
    if (node->type != YAML_MAPPING_NODE) {
        return set_value(loader, config, "header",
                         &(struct pair){.name = "header", .key = node, .value = node});
    }
    weir_status status =
        document_mapping(loader->document, node, "headers", &loader->nested, loader->error);
    for (size_t i = 0; status == WEIR_OK && i < loader->nested.count; i++) {
        status = set_named_header(loader, config, &loader->nested.pairs[i]);
    }
    return status;
}

static weir_status set_properties(struct loader *loader, weir_config *config, const char *prefix,
                                  yaml_node_t *node)
{
    weir_status status = document_mapping(loader->document, node, "properties of librdkafka",
                                          &loader->nested, loader->error);
    for (size_t i = 0; status == WEIR_OK && i < loader->nested.count; i++) {
        const struct pair *pair = &loader->nested.pairs[i];
        buffer_clear(&loader->name);
        buffer_format(&loader->name, "%s%s", prefix, pair->name);
        status = loader->name.failed ? error_no_memory(loader->error)
                                     : set_value(loader, config, loader->name.data, pair);
    }
    return status;
}

static weir_status set_list(struct loader *loader, weir_config *config, const struct pair *pair)
{
    weir_status status = WEIR_OK;
    yaml_node_t *item;
    for (size_t i = 0;
         status == WEIR_OK && (item = document_item(loader->document, pair->value, i)); i++) {
        status = set_value(loader, config, pair->name,
                           &(struct pair){.name = pair->name, .key = item, .value = item});
    }
    return status;
}

static weir_status set_pair(struct loader *loader, weir_config *config, const struct pair *pair)
{
    if (after_prefix(pair->name, "x-")) {
        return WEIR_OK; /* the customary home of anchors */
    }
    if (is_named(pair, "kafka")) {
        return set_properties(loader, config, KAFKA_PREFIX, pair->value);
    }
    if (is_named(pair, "sink-kafka")) {
        return set_properties(loader, config, SINK_KAFKA_PREFIX, pair->value);
    }
    if (is_named(pair, "consumer")) {
        return document_error(loader->document, pair->key, loader->error,
                              "consumer: no such key; did you mean consumers?");
    }
    const struct option *option = option_find(pair->name);
    if (option && option->type == TYPE_LIST && pair->value->type == YAML_SEQUENCE_NODE) {
        return set_list(loader, config, pair);
    }
    if (!is_named(pair, "header")) {
        return set_value(loader, config, pair->name, pair);
    }
    if (pair->value->type != YAML_SEQUENCE_NODE) {
        return set_headers(loader, config, pair->value);
    }
    weir_status status = WEIR_OK;
    yaml_node_t *item;
    for (size_t i = 0;
         status == WEIR_OK && (item = document_item(loader->document, pair->value, i)); i++) {
        status = set_headers(loader, config, item);
    }
    return status;
}

static weir_status apply_top(struct loader *loader, weir_config *config)
{
    weir_status status = WEIR_OK;
    for (size_t i = 0; status == WEIR_OK && i < loader->top.count; i++) {
        const struct pair *pair = &loader->top.pairs[i];
        if (!is_named(pair, "consumers") && !is_named(pair, "limits")) {
            status = set_pair(loader, config, pair);
        }
    }
    return status;
}

/* `entry->name` is NULL for an item of a list. */
static weir_status apply_entry(struct loader *loader, weir_config *config, const struct pair *entry)
{
    weir_status status = document_mapping(loader->document, entry->value, "a consumer's options",
                                          &loader->entry, loader->error);
    if (status == WEIR_OK && entry->name) {
        status = set_value(loader, config, "name",
                           &(struct pair){.name = "name", .key = entry->key, .value = entry->key});
    }
    for (size_t i = 0; status == WEIR_OK && i < loader->entry.count; i++) {
        const struct pair *pair = &loader->entry.pairs[i];
        if (is_among(pair, process_options) || is_named(pair, "limits")) {
            return document_error(loader->document, pair->key, loader->error,
                                  "%s: it is for all consumers: move it to the top level",
                                  pair->name);
        }
        status = set_pair(loader, config, pair);
    }
    if (status == WEIR_OK && !config_is_set(config, "name")) {
        return document_error(loader->document, entry->key, loader->error,
                              "this consumer needs a name: add \"name: orders\", say");
    }
    return status;
}

/* A limit is a rate, or a mapping of the options that those who share it must agree on. */
static weir_status apply_limit(struct loader *loader, weir_config *config, const struct pair *limit)
{
    if (config_is_set(config, "rate")) {
        return error_set(loader->error, WEIR_INVALID,
                         "%s: the consumer shares the limit %s too: keep one of the two",
                         config_place(config, "rate"), limit->name);
    }
    if (node_text(limit->value)) {
        return set_value(loader, config, "rate", limit);
    }
    weir_status status = document_mapping(loader->document, limit->value, "a limit's options",
                                          &loader->entry, loader->error);
    for (size_t i = 0; status == WEIR_OK && i < loader->entry.count; i++) {
        const struct pair *pair = &loader->entry.pairs[i];
        status = is_among(pair, limit_options)
                     ? set_value(loader, config, pair->name, pair)
                     : document_error(loader->document, pair->key, loader->error,
                                      "%.*s: a limit takes rate, key-rate, limit-store, "
                                      "limit-outage and tasks",
                                      option_name_size(pair->name), pair->name);
    }
    if (status == WEIR_OK && find_pair(&loader->entry, "key-rate") &&
        !config_is_set(config, "limit-store")) {
        return error_set(loader->error, WEIR_INVALID,
                         "%s: sharing it needs a limit-store, such as sqlite:limits.db; or give "
                         "each consumer its own",
                         config_place(config, "key-rate"));
    }
    return status;
}

static weir_status apply_named_limit(struct loader *loader, weir_config *config)
{
    const char *name = weir_config_get(config, "limit-name", 0);
    const struct pair *limit = find_limit(loader, name);
    if (limit) {
        return apply_limit(loader, config, limit);
    }
    if (name && loader->limits.count > 0 && !config_is_set(config, "rate") &&
        !config_is_set(config, "key-rate")) {
        return error_set(loader->error, WEIR_INVALID,
                         "%s: there is no \"%s\" under limits: name one that is, such as %s",
                         config_place(config, "limit-name"), name, loader->limits.pairs[0].name);
    }
    return WEIR_OK;
}

/* A limit that nobody names would look as if it held something back. */
static weir_status check_limits_are_used(struct loader *loader, weir_config **configs, size_t count)
{
    for (size_t i = 0; i < loader->limits.count; i++) {
        const struct pair *limit = &loader->limits.pairs[i];
        size_t at = 0;
        while (at < count &&
               find_limit(loader, weir_config_get(configs[at], "limit-name", 0)) != limit) {
            at++;
        }
        if (at == count) {
            return document_error(loader->document, limit->key, loader->error,
                                  "no consumer uses this limit: give one \"limit-name: %s\", or "
                                  "remove it",
                                  limit->name);
        }
    }
    return WEIR_OK;
}

static weir_status check_name_is_new(struct loader *loader, weir_config **configs, size_t last)
{
    for (size_t i = 0; i < last; i++) {
        const char *name = weir_config_get(configs[i], "name", 0);
        if (strcmp(name, weir_config_get(configs[last], "name", 0)) == 0) {
            return error_set(loader->error, WEIR_INVALID,
                             "%s: two consumers are called %s: give each a name of its own",
                             config_place(configs[last], "name"), name);
        }
    }
    return WEIR_OK;
}

/* Fills in loader->consumers, from a mapping by name or from a list. */
static weir_status list_consumers(struct loader *loader, const struct pair *section,
                                  size_t capacity)
{
    struct mapping *consumers = &loader->consumers;
    weir_status status = WEIR_OK;
    if (section->value->type != YAML_SEQUENCE_NODE) {
        status = document_mapping(loader->document, section->value, "consumers", consumers,
                                  loader->error);
    }
    yaml_node_t *item;
    while ((item = document_item(loader->document, section->value, consumers->count)) &&
           consumers->count < MAX_KEYS) {
        consumers->pairs[consumers->count++] =
            (struct pair){.name = NULL, .key = item, .value = item};
    }
    if (status == WEIR_OK && (item || consumers->count == 0 || consumers->count > capacity)) {
        return document_error(loader->document, section->key, loader->error,
                              "consumers: give at least 1, and at most %zu",
                              MIN(capacity, MAX_KEYS));
    }
    return status;
}

static weir_status read_sections(struct loader *loader, size_t capacity)
{
    struct document *document = loader->document;
    weir_status status = WEIR_OK;
    if (document->root) {
        status = document_mapping(document, document->root, "options", &loader->top, loader->error);
    }
    const struct pair *limits = find_pair(&loader->top, "limits");
    if (status == WEIR_OK && limits) {
        status =
            document_mapping(document, limits->value, "limits", &loader->limits, loader->error);
    }
    const struct pair *consumers = find_pair(&loader->top, "consumers");
    return status == WEIR_OK && consumers ? list_consumers(loader, consumers, capacity) : status;
}

static weir_status load(struct loader *loader, weir_config **configs, size_t capacity,
                        size_t *count)
{
    weir_status status = read_sections(loader, capacity);
    while (status == WEIR_OK && *count < MAX(loader->consumers.count, 1)) {
        size_t index = (*count)++;
        weir_config *config = configs[index] = weir_config_new();
        status = config ? apply_top(loader, config) : error_no_memory(loader->error);
        if (status == WEIR_OK && loader->consumers.count > 0) {
            status = apply_entry(loader, config, &loader->consumers.pairs[index]);
        }
        if (status == WEIR_OK) {
            status = check_name_is_new(loader, configs, index);
        }
        if (status == WEIR_OK) {
            status = apply_named_limit(loader, config);
        }
    }
    if (status != WEIR_OK) {
        return status;
    }
    return check_limits_are_used(loader, configs, *count);
}

weir_status config_load_document(weir_config **configs, size_t capacity, size_t *count,
                                 struct document *document, weir_error *error)
{
    *count = 0;
    struct loader *loader = calloc(1, sizeof *loader);
    if (!loader) {
        return error_no_memory(error);
    }
    loader->document = document;
    loader->error = error;
    weir_status status = load(loader, configs, capacity, count);
    while (status != WEIR_OK && *count > 0) {
        weir_config_free(configs[--*count]);
        configs[*count] = NULL;
    }
    buffer_free(&loader->place);
    buffer_free(&loader->name);
    expansion_free(&loader->value);
    free(loader);
    return status;
}

weir_status weir_config_load(weir_config **configs, size_t capacity, size_t *count,
                             const char *path, weir_error *error)
{
    *count = 0;
    if (capacity == 0 || !path) {
        return error_set(error, WEIR_INVALID, "loading needs a path, and room for one config");
    }
    struct document document;
    weir_status status = document_read(&document, path, error);
    if (status == WEIR_OK) {
        status = config_load_document(configs, capacity, count, &document, error);
        document_free(&document);
    }
    return status;
}
