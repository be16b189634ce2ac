#include "sink/command/environment.h"

#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "port/trace.h"

#define PREFIX "WEIR_MESSAGE_"
#define FIXED_VARIABLES (4 + TRACE_FIELD_COUNT)

struct environment {
    struct arena *arena;
    char **variables;
    size_t count;
    size_t bytes;
    size_t omitted;
    struct buffer text; /* the variable being made */
};

static char name_character(char c)
{
    if (c >= 'a' && c <= 'z') {
        return (char)(c - 'a' + 'A');
    }
    return (char)((c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ? c : '_');
}

static bool is_set(const struct environment *environment, weir_bytes name_and_sign)
{
    for (size_t i = 0; i < environment->count; i++) {
        if (strncmp(environment->variables[i], name_and_sign.data, name_and_sign.size) == 0) {
            return true;
        }
    }
    return false;
}

/* A value that is not text goes in base64, under a name that says so. */
static void add(struct environment *environment, const char *kind, weir_bytes name,
                weir_bytes value)
{
    struct buffer *text = &environment->text;
    bool is_text = value.size == 0 || (text_is_utf8(value) && !memchr(value.data, 0, value.size));
    buffer_consume(text, text->size);
    buffer_format(text, PREFIX "%s", kind);
    for (size_t i = 0; i < name.size; i++) {
        buffer_add_char(text, name_character(name.data[i]));
    }
    buffer_add_text(text, is_text ? "=" : "_BASE64=");
    if (is_set(environment, buffer_bytes(text))) {
        return;
    }
    if (is_text) {
        buffer_add(text, value);
    } else {
        text_base64_encode(text, value);
    }
    if (text->size > MAX_VARIABLE_SIZE || environment->bytes + text->size > MAX_VARIABLE_BYTES) {
        environment->omitted++;
        return;
    }
    char *variable = (char *)arena_copy(environment->arena, buffer_bytes(text)).data;
    if (!variable) {
        text->failed = true;
        return;
    }
    environment->variables[environment->count++] = variable;
    environment->bytes += text->size;
}

static void add_trace_context(struct environment *environment, const struct trace_context *context)
{
    for (enum trace_field field = 0; field < TRACE_FIELD_COUNT; field++) {
        if (context->values[field].data) {
            weir_bytes variable =
                arena_format(environment->arena, "%s=%s", trace_names[field].variable,
                             context->values[field].data);
            environment->variables[environment->count++] = (char *)variable.data;
            environment->text.failed |= !variable.data;
        }
    }
}

/* Weir's own trace state does not belong with the message's parent. */
static bool is_replaced(const char *variable, const struct trace_context *context)
{
    weir_bytes rest = bytes_of(variable);
    weir_bytes name = bytes_cut(&rest, '=');
    for (enum trace_field field = 0; field < TRACE_FIELD_COUNT; field++) {
        if (context->values[field == TRACE_STATE ? TRACE_PARENT : field].data &&
            bytes_is(name, trace_names[field].variable)) {
            return true;
        }
    }
    return strncmp(variable, PREFIX, strlen(PREFIX)) == 0;
}

char **environment_for(const weir_message *message, struct arena *arena, size_t *omitted)
{
    size_t inherited = 0;
    while (environ && environ[inherited]) {
        inherited++;
    }
    size_t capacity = FIXED_VARIABLES + message->attributes.count + inherited + 1;
    struct environment environment = {
        .arena = arena, .variables = arena_take_zeroed(arena, capacity * sizeof(char *))};
    if (!environment.variables) {
        return NULL;
    }
    char attempt[16];
    snprintf(attempt, sizeof attempt, "%u", (unsigned)message->attempt);
    weir_bytes nameless = {0};
    add(&environment, "ID", nameless, message->id);
    add(&environment, "ATTEMPT", nameless, bytes_of(attempt));
    add(&environment, "KEY", nameless, message->key);
    if (message->replay) {
        add(&environment, "REPLAY", nameless, bytes_of("1"));
    }
    for (size_t i = 0; i < message->attributes.count; i++) {
        const struct attribute *attribute = &message->attributes.items[i];
        add(&environment, "ATTR_", attribute->name, attribute->value);
    }
    struct trace_context context = message_trace_context(message);
    add_trace_context(&environment, &context);
    for (size_t i = 0; i < inherited; i++) {
        if (!is_replaced(environ[i], &context)) {
            environment.variables[environment.count++] = environ[i];
        }
    }
    bool failed = environment.text.failed;
    buffer_free(&environment.text);
    *omitted = environment.omitted;
    return failed ? NULL : environment.variables;
}
