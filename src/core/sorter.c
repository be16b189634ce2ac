/* Reads from a message what the options select: its key, tag and cost, and whether it matches the
 * filter. A body is parsed once at most. What cannot be read dooms the message, and never drops it.
 */
#include <math.h>

#include "base/units.h"
#include "core/parts.h"

#define LONGEST_INTEGER 20 /* characters */

static bool needs_body(const struct engine *engine)
{
    const struct settings *settings = engine->settings;
    return engine->traits->json || settings->key.kind == SELECT_POINTER ||
           settings->tag.kind == SELECT_POINTER || settings->cost.selector.kind == SELECT_POINTER ||
           settings->filter.selector.kind == SELECT_POINTER;
}

/* The data is NULL if the message has no such part. */
static weir_bytes select_from(const weir_message *message, json *body, struct selector selector)
{
    if (selector.kind == SELECT_POINTER) {
        return json_text(json_at_pointer(body, selector.name));
    }
    return attributes_find(&message->attributes, selector.name);
}

static bool matches(const struct filter *filter, const weir_message *message, json *body)
{
    if (filter->selector.kind == SELECT_NOTHING) {
        return true;
    }
    weir_bytes value = select_from(message, body, filter->selector);
    for (size_t i = 0; value.data && i < filter->values.count; i++) {
        if (bytes_is(value, filter->values.items[i])) {
            return true;
        }
    }
    return false;
}

static bool read_tag(const struct engine *engine, weir_message *message, json *body, uint32_t *tag)
{
    const struct pace *pace = engine->parts.pace;
    struct selector selector = engine->settings->tag;
    if (selector.kind == SELECT_NOTHING) {
        return true;
    }
    weir_bytes name = select_from(message, body, selector);
    for (*tag = 0; name.data && *tag < pace->tag_count; ++*tag) {
        if (bytes_is(name, pace->tags[*tag])) {
            return true;
        }
    }
    *tag = 0;
    if (name.data) {
        message_set_reason(message, "its tag \"%.*s\" is not one of the rate's", BYTES_ARG(name));
    } else {
        message_set_reason(message, "it has no tag at %s", selector.name);
    }
    return false;
}

static bool read_cost(const struct cost *cost, weir_message *message, json *body, uint64_t *credits)
{
    if (cost->selector.kind == SELECT_NOTHING) {
        *credits = cost->bytes ? message->body.size : cost->fixed;
        return true;
    }
    weir_bytes text = select_from(message, body, cost->selector);
    weir_bytes rest = bytes_trim(text);
    double number;
    if (number_take(&rest, &number) && rest.size == 0 && number < 0x1p53) {
        *credits = (uint64_t)ceil(number);
        return true;
    }
    if (text.data) {
        message_set_reason(message, "its cost \"%.*s\" is not a number of credits",
                           BYTES_ARG(text));
    } else {
        message_set_reason(message, "it has no cost at %s", cost->selector.name);
    }
    return false;
}

static weir_status read_body(struct engine *engine, const weir_message *message, json **body,
                             weir_error *error)
{
    uint64_t most = engine->settings->max_message_size;
    if (message->defect) {
        return error_set(error, WEIR_INVALID, "%s", message->defect);
    }
    if (message->body.size > most) {
        return error_set(error, WEIR_INVALID, "its size of %s is over max-message-size (%s)",
                         size_text(message->body.size).text, size_text(most).text);
    }
    return needs_body(engine) ? json_parse_strictly(&engine->parser, message->body, body, error)
                              : WEIR_OK;
}

bool sorter_read(struct engine *engine, struct arena *arena, weir_message *message,
                 struct sorting *sorting)
{
    const struct settings *settings = engine->settings;
    json *body = NULL;
    weir_error error;
    weir_status status = read_body(engine, message, &body, &error);
    if (status == WEIR_NO_MEMORY) {
        return false;
    }
    if (settings->key.kind != SELECT_NOTHING) {
        weir_bytes key = select_from(message, body, settings->key);
        if (settings->key.kind == SELECT_POINTER && key.size >= LONGEST_INTEGER &&
            json_is_clamped(json_at_pointer(body, settings->key.name))) {
            status =
                error_set(&error, WEIR_INVALID, "its key is past 64 bits; write it as a string");
            key.size = 0;
        }
        message->key = key.size > 0 ? arena_copy(arena, key) : bytes_of("");
        if (!message->key.data) {
            return false;
        }
    }
    *sorting = (struct sorting){.matches = true, .doomed = status != WEIR_OK};
    /* Only a row's columns can be trusted when the rest of it cannot be read. */
    enum selector_kind by = settings->filter.selector.kind;
    if (!sorting->doomed || by == SELECT_COLUMN || (by == SELECT_ATTRIBUTE && !message->defect)) {
        sorting->matches = matches(&settings->filter, message, body);
    }
    if (sorting->doomed) {
        weir_message_set_reason(message, error.message);
    } else if (sorting->matches) {
        sorting->doomed = !read_tag(engine, message, body, &sorting->tag) ||
                          !read_cost(&settings->cost, message, body, &sorting->cost);
    }
    return true;
}
