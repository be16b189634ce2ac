#include "base/selector.h"

#include "base/error.h"

static bool has_bad_escape(const char *pointer)
{
    for (const char *at = strchr(pointer, '~'); at; at = strchr(at + 1, '~')) {
        if (at[1] != '0' && at[1] != '1') {
            return true;
        }
    }
    return false;
}

weir_status selector_parse(struct arena *arena, weir_bytes text, struct selector *selector,
                           weir_error *error)
{
    const char *copy = arena_copy(arena, bytes_trim(text)).data;
    if (!copy) {
        return error_no_memory(error);
    }
    const char *attribute = after_prefix(copy, "attr:");
    const char *column = after_prefix(copy, "column:");
    if (attribute && *attribute) {
        *selector = (struct selector){SELECT_ATTRIBUTE, attribute};
    } else if (column && *column) {
        *selector = (struct selector){SELECT_COLUMN, column};
    } else if (bytes_is_word(bytes_of(copy), "message:id")) {
        *selector = (struct selector){SELECT_ID, copy};
    } else if (bytes_is_word(bytes_of(copy), "message:key")) {
        *selector = (struct selector){SELECT_KEY, copy};
    } else if (bytes_is_word(bytes_of(copy), "message:body")) {
        *selector = (struct selector){SELECT_BODY, copy};
    } else if (*copy != '/') {
        return error_set(error, WEIR_INVALID,
                         "\"%s\" is not a selector: write a JSON Pointer such as /tenant/id, or "
                         "attr:NAME, column:NAME, message:id, message:key or message:body",
                         copy);
    } else if (has_bad_escape(copy)) {
        return error_set(error, WEIR_INVALID,
                         "\"%s\" is not a JSON Pointer: write ~0 for ~ and ~1 for / in a name",
                         copy);
    } else {
        *selector = (struct selector){SELECT_POINTER, copy};
    }
    return WEIR_OK;
}

bool selector_is_meant(weir_bytes text)
{
    if (text.size == 0 || text.data[0] == '/') {
        return text.size > 0;
    }
    weir_bytes kind = bytes_cut(&text, ':');
    return text.data && (bytes_is_word(kind, "attr") || bytes_is_word(kind, "column") ||
                         bytes_is_word(kind, "message"));
}

const char *selector_prefix(struct selector selector)
{
    if (selector.kind == SELECT_ATTRIBUTE) {
        return "attr:";
    }
    return selector.kind == SELECT_COLUMN ? "column:" : "";
}
