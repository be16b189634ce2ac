#include "runtime/controls.h"

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "io/clock.h"
#include "runtime/json_members.h"

#define RESUME_MILLIS 60000 /* how long one is kept, at least */

static bool copy_member(struct arena *arena, json *object, const char *name, const char **text)
{
    weir_bytes found = json_string(json_member(object, name));
    *text = arena_copy(arena, found.data ? found : bytes_of("")).data;
    return *text != NULL;
}

/* False without memory. */
static bool copy_items(struct controls *controls, json *list)
{
    struct arena *arena = &controls->arena;
    controls->items = arena_take(arena, (json_length(list) + 1) * sizeof *controls->items);
    if (!controls->items) {
        return false;
    }
    for (; controls->count < json_length(list); controls->count++) {
        json *item = json_element(list, controls->count);
        struct control *control = &controls->items[controls->count];
        control->at = json_integer(json_member(item, "at"), 0);
        if (!copy_member(arena, item, "kind", &control->kind) ||
            !copy_member(arena, item, "name", &control->name) ||
            !copy_member(arena, item, "value", &control->value)) {
            return false;
        }
    }
    return true;
}

weir_status controls_parse(struct controls *controls, weir_bytes text, weir_error *error)
{
    *controls = (struct controls){0};
    struct json_parser parser = {0};
    json *list = NULL;
    weir_status status = json_parse(&parser, text.size > 0 ? text : bytes_of("[]"), &list, NULL);
    if (status == WEIR_INVALID || (status == WEIR_OK && !json_is_array(list))) {
        status = error_set(error, WEIR_INVALID,
                           "the stored pauses and overrides are damaged: delete the consumer's row "
                           "of weir_controls, or its controls key in Redis");
    } else {
        controls->text = arena_copy(&controls->arena, text);
        if (status != WEIR_OK || !controls->text.data || !copy_items(controls, list)) {
            status = error_no_memory(error);
        }
    }
    json_parser_free(&parser);
    return status;
}

void controls_free(struct controls *controls)
{
    arena_free(&controls->arena);
    *controls = (struct controls){0};
}

const struct control *controls_find(const struct controls *controls, const char *kind,
                                    const char *name)
{
    for (size_t i = 0; i < controls->count; i++) {
        const struct control *control = &controls->items[i];
        if (control_is(control, kind) && strcmp(control->name, name) == 0) {
            return control;
        }
    }
    return NULL;
}

weir_status control_of_pause(struct control *change, bool paused, const char *key,
                             weir_error *error)
{
    *change = (struct control){.kind = paused ? CONTROL_PAUSE : CONTROL_RESUME,
                               .name = key ? key : "",
                               .value = "",
                               .at = clock_wall_millis()};
    if (key && (!*key || strlen(key) > MAX_PAUSED_KEY_SIZE || !text_is_utf8(bytes_of(key)))) {
        return error_set(error, WEIR_INVALID, "the key must be text of 1 to %d bytes",
                         MAX_PAUSED_KEY_SIZE);
    }
    return WEIR_OK;
}

/* Starts an object in an array. */
static void open_element(struct buffer *out, const char *first_member)
{
    bool first = out->size == 0 || out->data[out->size - 1] == '[';
    buffer_format(out, "%s{\"%s\":", first ? "" : ",", first_member);
}

static void write_control(struct buffer *out, const struct control *control)
{
    open_element(out, "kind");
    json_write_string(out, bytes_of(control->kind));
    json_write_member(out, "name", bytes_of(control->name));
    json_write_member(out, "value", bytes_of(control->value));
    buffer_format(out, ",\"at\":%lld}", (long long)control->at);
}

/* A second pause keeps the time of the first. */
static bool is_outdated_by(const struct control *control, const struct control *change)
{
    if (control_is(control, CONTROL_RESUME) && control->at < change->at - RESUME_MILLIS) {
        return true;
    }
    if (strcmp(control->name, change->name) != 0 || control_is(change, CONTROL_PAUSE)) {
        return false;
    }
    return control_is(control, change->kind) ||
           (control_is(control, CONTROL_PAUSE) && control_is(change, CONTROL_RESUME));
}

weir_status controls_write_changed(struct buffer *out, const struct controls *controls,
                                   const struct control *change, weir_error *error)
{
    size_t paused_keys = 0;
    buffer_clear(out);
    buffer_add_char(out, '[');
    for (size_t i = 0; i < controls->count; i++) {
        const struct control *control = &controls->items[i];
        if (!is_outdated_by(control, change)) {
            write_control(out, control);
        }
        if (control_is(control, CONTROL_PAUSE) && *control->name) {
            paused_keys++;
        }
    }
    bool pauses = control_is(change, CONTROL_PAUSE);
    bool repeats = pauses && controls_find(controls, CONTROL_PAUSE, change->name);
    if (pauses && !repeats && *change->name && paused_keys >= MAX_PAUSED_KEYS) {
        return error_set(error, WEIR_INVALID,
                         "%d keys are paused, which is the most: resume some, or pause the whole "
                         "consumer",
                         MAX_PAUSED_KEYS);
    }
    if (change->value && !repeats) {
        write_control(out, change);
    }
    buffer_add_char(out, ']');
    return out->failed ? error_no_memory(error) : WEIR_OK;
}

void controls_describe_pauses(struct buffer *out, const struct controls *controls)
{
    for (size_t i = 0; i < controls->count; i++) {
        const struct control *control = &controls->items[i];
        if (control_is(control, CONTROL_PAUSE)) {
            open_element(out, "key");
            write_text_or_null(out, "", *control->name ? control->name : NULL);
            write_time(out, "since", control->at);
            buffer_add_char(out, '}');
        }
    }
}

void controls_describe_overrides(struct buffer *out, const struct controls *controls)
{
    for (size_t i = 0; i < controls->count; i++) {
        const struct control *control = &controls->items[i];
        if (control_is(control, CONTROL_SET)) {
            open_element(out, "option");
            json_write_string(out, bytes_of(control->name));
            json_write_member(out, "value", bytes_of(control->value));
            write_time(out, "since", control->at);
            buffer_add_char(out, '}');
        }
    }
}
