/* A config is the values that were given, each with its place, and the settings parsed from them.
 * An adapter's options are checked when given, and fill its struct once it has been chosen.
 * A change takes effect whole or not at all. */
#include "config/config.h"

#include <stdlib.h>
#include <strings.h>

#include "base/error.h"
#include "base/list.h"
#include "config/expand.h"
#include "config/option.h"

#define MAX_REPEATS 100

struct option_value {
    struct link link;
    const struct option *option;
    const char *text;   /* a property's is NAME=VALUE */
    weir_bytes subject; /* which header or property, or a list's item; else empty */
    const char *place;
    struct variables variables; /* in its text */
    struct arena arena;         /* those, and all that the settings point to */
};

struct weir_config {
    struct settings settings;
    struct list values;
};

static void reset(weir_config *config, const struct option *option)
{
    if (!option->of_adapter) {
        option_reset(option, &config->settings);
    }
}

weir_config *weir_config_new(void)
{
    weir_config *config = calloc(1, sizeof *config);
    for (size_t i = 0; config && option_at(i); i++) {
        reset(config, option_at(i));
    }
    return config;
}

static void value_free(struct option_value *value)
{
    list_remove(&value->link);
    arena_free(&value->arena);
    free(value);
}

void weir_config_free(weir_config *config)
{
    if (!config) {
        return;
    }
    LIST_EACH (value, &config->values, struct option_value, link) {
        value_free(value);
    }
    for (size_t i = 0; i < config->settings.gate_count; i++) {
        weir_gate_unref(config->settings.gates[i]);
    }
    free(config->settings.gates);
    if (config->settings.limiter) {
        weir_limiter_unref(config->settings.limiter);
    }
    free(config);
}

/* The property in a name such as "kafka.client.id". Any other name means all of its option. */
static weir_bytes subject_in(const char *name)
{
    const char *property = option_property(name);
    return bytes_of(property && strcmp(property, "*") != 0 ? property : NULL);
}

static bool value_is(const struct option_value *value, const struct option *option,
                     weir_bytes subject)
{
    if (option && option->type == TYPE_LIST && subject.size > 0) {
        return value->option == option && bytes_equal(subject, value->subject);
    }
    return value->option == option &&
           (subject.size == 0 ||
            (subject.size == value->subject.size &&
             strncasecmp(subject.data, value->subject.data, subject.size) == 0));
}

static const struct option_value *find(const weir_config *config, const char *name, size_t index)
{
    const struct option *option = option_find(name);
    LIST_EACH (value, &config->values, struct option_value, link) {
        if (value_is(value, option, subject_in(name)) && index-- == 0) {
            return value;
        }
    }
    return NULL;
}

static void forget(weir_config *config, const struct option *option, weir_bytes subject)
{
    LIST_EACH (value, &config->values, struct option_value, link) {
        if (value_is(value, option, subject)) {
            value_free(value);
        }
    }
}

static bool has_room(const weir_config *config, const struct option_value *added)
{
    size_t others = 0;
    LIST_EACH (value, &config->values, struct option_value, link) {
        if (value->option == added->option && !value_is(value, added->option, added->subject)) {
            others++;
        }
    }
    return others < MAX_REPEATS;
}

/* `variables` point into `original`, of which the value's text is a copy. False without memory. */
static bool copy_variables(struct option_value *value, weir_bytes original,
                           const struct variables *variables)
{
    struct variables *own = &value->variables;
    if (variables->count == 0) {
        return true;
    }
    own->values = arena_take(&value->arena, variables->count * sizeof *own->values);
    for (size_t i = 0; own->values && i < variables->count; i++) {
        weir_bytes given = variables->values[i];
        const char *start = MAX(given.data, original.data);
        const char *end = MIN(given.data + given.size, original.data + original.size);
        if (start < end) {
            own->values[own->count++] =
                (weir_bytes){value->text + (start - original.data), (size_t)(end - start)};
        }
    }
    return own->values != NULL;
}

/* `property` is empty unless it has yet to be put before the text. */
static weir_status add(weir_config *config, const char *place, const struct option *option,
                       weir_bytes property, weir_bytes text, const struct variables *variables,
                       weir_error *error)
{
    struct option_value *value = calloc(1, sizeof *value);
    if (!value) {
        return error_no_memory(error);
    }
    value->option = option;
    value->place = arena_copy(&value->arena, bytes_of(place)).data;
    weir_bytes copy = arena_format(&value->arena, "%.*s%s%.*s", BYTES_ARG(property),
                                   property.size > 0 ? "=" : "", (int)text.size, text.data);
    value->text = copy.data;
    if (option->type == TYPE_LIST) {
        value->subject = copy;
    } else if (option_repeats(option)) {
        value->subject = bytes_cut(&copy, option->type == TYPE_HEADER ? ':' : '=');
    }

    weir_error cause;
    weir_status status;
    if (!value->place || !value->text ||
        (property.size == 0 && !copy_variables(value, text, variables))) {
        status = error_no_memory(&cause);
    } else if (!has_room(config, value)) {
        status = error_set(&cause, WEIR_INVALID, "at most %d may be given", MAX_REPEATS);
    } else {
        void *fields = option->of_adapter ? NULL : &config->settings;
        status = option_parse(option, &value->text, &value->arena, fields, &cause);
    }
    if (status != WEIR_OK) {
        value_free(value);
        return error_set(error, status, "%s: %s", place, cause.message);
    }
    forget(config, option, value->subject);
    list_append(&config->values, &value->link);
    return WEIR_OK;
}

static weir_status assign(weir_config *config, const char *place, const char *option,
                          weir_bytes value, const struct variables *variables, weir_error *error)
{
    const struct option *found = option_find(option);
    if (!found) {
        return option_unknown(place, option, error);
    }
    weir_bytes property = subject_in(option);
    if (!value.data) {
        forget(config, found, property);
        reset(config, found);
        return WEIR_OK;
    }
    if (found->type == TYPE_PROPERTY &&
        (property.size == 0 || (size_t)option_name_size(property.data) != property.size)) {
        return error_set(error, WEIR_INVALID,
                         "%.*s: needs the name of a property, as in kafka.client.id",
                         place == option ? option_name_size(place) : (int)strlen(place), place);
    }
    bool is_character =
        value.size == 1 && found->about.value && after_prefix(found->about.value, "CHARACTER");
    weir_bytes text = is_character ? value : bytes_trim(value);
    if (text.size == 0 && found->type != TYPE_PROPERTY) {
        return error_set(error, WEIR_INVALID, "%s: the value is empty: give %s, or leave it out",
                         place, found->about.value ? found->about.value : "true or false");
    }
    if (text.size > MAX_VALUE_SIZE) {
        return error_set(error, WEIR_INVALID, "%s: the value is over 1MiB: shorten it", place);
    }
    return add(config, place, found, property, text, variables, error);
}

weir_status config_assign(weir_config *config, const char *place, const char *option,
                          weir_bytes value, weir_error *error)
{
    return assign(config, place, option, value, &(struct variables){0}, error);
}

weir_status config_assign_expanded(weir_config *config, const char *place, const char *option,
                                   const struct expansion *expansion, weir_error *error)
{
    struct arena arena = {0};
    struct variables variables;
    weir_status status =
        expansion_variables(expansion, &arena, &variables)
            ? assign(config, place, option, buffer_bytes(&expansion->text), &variables, error)
            : error_no_memory(error);
    arena_free(&arena);
    return status;
}

weir_status weir_config_set_from(weir_config *config, const char *place, const char *option,
                                 const char *value, weir_error *error)
{
    if (!config || !place || !option) {
        return error_set(error, WEIR_INVALID, "setting an option needs a config and a name");
    }
    const struct option *found = option_find(option);
    if (!found || !found->expands || !value) {
        return config_assign(config, place, option, bytes_of(value), error);
    }
    struct expansion expanded = {0};
    weir_status status = expand(&expanded, value, place, error);
    if (status == WEIR_OK) {
        status = config_assign_expanded(config, place, option, &expanded, error);
    }
    expansion_free(&expanded);
    return status;
}

weir_status weir_config_set(weir_config *config, const char *option, const char *value,
                            weir_error *error)
{
    return weir_config_set_from(config, option, option, value, error);
}

const char *weir_config_get(const weir_config *config, const char *option, size_t index)
{
    const struct option_value *value = find(config, option, index);
    if (!value) {
        return NULL;
    }
    return subject_in(option).size > 0 ? value->text + value->subject.size + 1 : value->text;
}

static weir_status missing(const char *what, weir_error *error)
{
    return error_set(error, WEIR_INVALID, "the config or the %s is NULL", what);
}

weir_status weir_config_add_gate(weir_config *config, weir_gate *gate, weir_error *error)
{
    if (!config || !gate) {
        return missing("gate", error);
    }
    struct settings *settings = &config->settings;
    weir_gate **gates = realloc(settings->gates, (settings->gate_count + 1) * sizeof(weir_gate *));
    if (!gates) {
        return error_no_memory(error);
    }
    gates[settings->gate_count++] = weir_gate_ref(gate);
    settings->gates = gates;
    return WEIR_OK;
}

weir_status weir_config_set_limiter(weir_config *config, weir_limiter *limiter, weir_error *error)
{
    if (!config || !limiter) {
        return missing("limiter", error);
    }
    weir_limiter *old = config->settings.limiter;
    config->settings.limiter = weir_limiter_ref(limiter);
    if (old) {
        weir_limiter_unref(old);
    }
    return WEIR_OK;
}

static weir_status set_handlers(weir_config *config, weir_handler *single,
                                weir_batch_handler *batch, void *user, weir_error *error)
{
    if (!config || (!single && !batch)) {
        return missing("handler", error);
    }
    config->settings.handler = single;
    config->settings.batch_handler = batch;
    config->settings.handler_user = user;
    return WEIR_OK;
}

weir_status weir_config_set_handler(weir_config *config, weir_handler *handler, void *user,
                                    weir_error *error)
{
    return set_handlers(config, handler, NULL, user, error);
}

weir_status weir_config_set_batch_handler(weir_config *config, weir_batch_handler *handler,
                                          void *user, weir_error *error)
{
    return set_handlers(config, NULL, handler, user, error);
}

weir_status weir_config_set_logger(weir_config *config, weir_logger *logger, void *user,
                                   weir_error *error)
{
    if (!config || !logger) {
        return missing("logger", error);
    }
    config->settings.logger.write = logger;
    config->settings.logger.user = user;
    return WEIR_OK;
}

const struct settings *config_settings(const weir_config *config)
{
    return &config->settings;
}

static weir_status fill_field(const weir_config *config, const struct option *option,
                              struct arena *arena, void *fields, weir_error *error)
{
    if (option_repeats(option)) {
        struct texts texts = {.items = arena_take(arena, MAX_REPEATS * sizeof *texts.items)};
        if (!texts.items) {
            return error_no_memory(error);
        }
        LIST_EACH (value, &config->values, struct option_value, link) {
            if (value->option == option) {
                texts.items[texts.count++] = value->text;
            }
        }
        memcpy((char *)fields + option->offset, &texts, sizeof texts);
        return WEIR_OK;
    }
    const char *text = weir_config_get(config, option->about.name, 0);
    if (!text) {
        option_reset(option, fields);
        return WEIR_OK;
    }
    return option_parse(option, &text, arena, fields, error);
}

weir_status config_fill(const weir_config *config, const struct option_set *set,
                        struct arena *arena, const void **filled, weir_error *error)
{
    if (!set) {
        return WEIR_OK;
    }
    void *fields = arena_take_zeroed(arena, set->size);
    weir_status status = fields ? WEIR_OK : error_no_memory(error);
    for (size_t i = 0; status == WEIR_OK && i < set->count; i++) {
        status = fill_field(config, &set->items[i], arena, fields, error);
    }
    *filled = fields;
    return status;
}

bool config_variables(const weir_config *config, struct arena *arena, struct variables *all)
{
    size_t room = 1;
    LIST_EACH (value, &config->values, struct option_value, link) {
        room += value->variables.count;
    }
    *all = (struct variables){.values = arena_take(arena, room * sizeof *all->values)};
    LIST_EACH (value, &config->values, struct option_value, link) {
        for (size_t i = 0; all->values && i < value->variables.count; i++) {
            all->values[all->count++] = value->variables.values[i];
        }
    }
    return all->values != NULL;
}

uint64_t config_sink_seed(const weir_config *config)
{
    uint64_t seed = 0; /* a sum, since the order in which they were given must not matter */
    LIST_EACH (value, &config->values, struct option_value, link) {
        if (value->option->identifies) {
            uint64_t name = bytes_hash(bytes_of(value->option->about.name), 0);
            seed += bytes_hash(bytes_of(value->text), name);
        }
    }
    return seed;
}

bool config_is_set(const weir_config *config, const char *option)
{
    return find(config, option, 0) != NULL;
}

const char *config_place(const weir_config *config, const char *option)
{
    const struct option_value *value = find(config, option, 0);
    return value ? value->place : option;
}

static weir_status copy_into(weir_config *copy, const weir_config *config, weir_error *error)
{
    const struct settings *from = &config->settings;
    copy->settings.logger = from->logger;
    copy->settings.handler = from->handler;
    copy->settings.batch_handler = from->batch_handler;
    copy->settings.handler_user = from->handler_user;
    copy->settings.limiter = from->limiter ? weir_limiter_ref(from->limiter) : NULL;

    weir_status status = WEIR_OK;
    for (size_t i = 0; status == WEIR_OK && i < from->gate_count; i++) {
        status = weir_config_add_gate(copy, from->gates[i], error);
    }
    LIST_EACH (value, &config->values, struct option_value, link) {
        if (status == WEIR_OK) {
            status = add(copy, value->place, value->option, (weir_bytes){0}, bytes_of(value->text),
                         &value->variables, error);
        }
    }
    return status;
}

weir_status config_copy(weir_config **copy, const weir_config *config, weir_error *error)
{
    *copy = weir_config_new();
    weir_status status = *copy ? copy_into(*copy, config, error) : error_no_memory(error);
    if (status != WEIR_OK) {
        weir_config_free(*copy);
        *copy = NULL;
    }
    return status;
}
