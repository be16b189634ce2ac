#include "config/expand.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

struct span {
    size_t at, size;
};

/* A secret that was made from a file ends in a line feed. */
static weir_bytes without_line_ends(const char *value)
{
    weir_bytes text = bytes_of(value);
    while (text.size > 0 && strchr("\r\n", text.data[text.size - 1])) {
        text.size--;
    }
    return text;
}

/* Takes the reference that `*text` starts with. */
static weir_status expand_one(struct expansion *expansion, const char **text, const char *place,
                              weir_error *error)
{
    struct buffer *out = &expansion->text;
    char name[256];
    size_t size = strspn(*text + 2, NAME_LETTERS);
    const char *after = *text + 2 + size;
    const char *fallback = after_prefix(after, ":-");
    const char *end = fallback ? strchr(fallback, '}') : after;
    if (size == 0 || size >= sizeof name || !end || *end != '}' ||
        memmem(after, (size_t)(end - after), "${", 2)) {
        return error_set(error, WEIR_INVALID,
                         "%s: \"${\" must start ${NAME} or ${NAME:-default}, which do not nest; "
                         "write \"$${\" to keep it as it is",
                         place);
    }
    snprintf(name, sizeof name, "%.*s", (int)size, *text + 2);
    const char *value = getenv(name);
    if (fallback && (!value || !*value)) {
        buffer_add(out, (weir_bytes){fallback, (size_t)(end - fallback)});
    } else if (value) {
        struct span span = {.at = out->size, .size = without_line_ends(value).size};
        buffer_add(out, (weir_bytes){value, span.size});
        buffer_add(&expansion->spans, (weir_bytes){(const char *)&span, sizeof span});
    } else {
        return error_set(error, WEIR_INVALID,
                         "%s: the variable %s is not set: set it, give a default as in "
                         "${%s:-value}, or write $${%s} to keep it as it is",
                         place, name, name, name);
    }
    *text = end + 1;
    return WEIR_OK;
}

weir_status expand(struct expansion *expansion, const char *text, const char *place,
                   weir_error *error)
{
    struct buffer *out = &expansion->text;
    weir_status status = WEIR_OK;
    while (status == WEIR_OK && *text && out->size <= MAX_VALUE_SIZE) {
        if (after_prefix(text, "$${")) {
            buffer_add_text(out, "${");
            text += 3;
        } else if (after_prefix(text, "${") && !after_prefix(text, "${WEIR_MESSAGE_")) {
            status = expand_one(expansion, &text, place, error);
        } else {
            buffer_add_char(out, *text++);
        }
    }
    buffer_add_char(out, '\0'); /* so that an empty result has its data */
    if (status != WEIR_OK) {
        return status;
    }
    if (out->failed || expansion->spans.failed) {
        return error_no_memory(error);
    }
    if (--out->size > MAX_VALUE_SIZE) {
        return error_set(error, WEIR_INVALID, "%s: the value is over 1MiB: shorten it", place);
    }
    return WEIR_OK;
}

bool expansion_variables(const struct expansion *expansion, struct arena *arena,
                         struct variables *variables)
{
    size_t count = expansion->spans.size / sizeof(struct span);
    *variables = (struct variables){.count = count};
    if (count > 0 && !(variables->values = arena_take(arena, count * sizeof(weir_bytes)))) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        struct span span;
        memcpy(&span, expansion->spans.data + i * sizeof span, sizeof span);
        variables->values[i] = (weir_bytes){expansion->text.data + span.at, span.size};
    }
    return true;
}

void expansion_clear(struct expansion *expansion)
{
    buffer_clear(&expansion->text);
    buffer_clear(&expansion->spans);
}

void expansion_free(struct expansion *expansion)
{
    buffer_free(&expansion->text);
    buffer_free(&expansion->spans);
}
