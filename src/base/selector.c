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
    } else if (*copy != '/') {
        return error_set(error, WEIR_INVALID,
                         "\"%s\" is not a selector: write a JSON Pointer such as /tenant/id, or "
                         "attr:NAME, or column:NAME",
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
