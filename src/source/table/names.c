#include "source/table/names.h"

#include "base/error.h"

/* Copies what lies between the quotes that `rest` starts with. False if they never close. */
static bool take_quoted(weir_bytes *rest, char *out)
{
    for (size_t i = 1; i < rest->size; i++) {
        if (rest->data[i] == '"') {
            i++;
            bool doubled = i < rest->size && rest->data[i] == '"';
            if (!doubled) {
                *rest = bytes_trim((weir_bytes){rest->data + i, rest->size - i});
                return true;
            }
        }
        *out++ = rest->data[i];
    }
    return false;
}

/* Takes one name off the front of `rest`. An unquoted one ends before `stop`. */
static weir_status take(struct arena *arena, weir_bytes *rest, char stop, struct name *name)
{
    *rest = bytes_trim(*rest);
    char *typed = arena_take_zeroed(arena, rest->size + 1);
    char *folded = arena_take_zeroed(arena, rest->size + 1);
    if (!typed || !folded) {
        return WEIR_NO_MEMORY;
    }
    if (rest->size > 0 && rest->data[0] == '"') {
        *name = (struct name){.typed = typed, .folded = typed};
        return take_quoted(rest, typed) && *typed ? WEIR_OK : WEIR_INVALID;
    }
    const char *end = memchr(rest->data, stop, rest->size);
    size_t size = end ? (size_t)(end - rest->data) : rest->size;
    weir_bytes word = bytes_trim((weir_bytes){rest->data, size});
    for (size_t i = 0; i < word.size; i++) {
        char c = word.data[i];
        typed[i] = c;
        folded[i] = (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
    }
    *rest = (weir_bytes){rest->data + size, rest->size - size};
    *name = (struct name){.typed = typed, .folded = folded};
    return *typed ? WEIR_OK : WEIR_INVALID;
}

weir_status name_parse(struct arena *arena, const char *option, const char *text, struct name *name,
                       weir_error *error)
{
    weir_bytes rest = bytes_of(text);
    weir_status status = take(arena, &rest, '\0', name);
    if (status == WEIR_NO_MEMORY) {
        return error_no_memory(error);
    }
    if (status != WEIR_OK || rest.size > 0) {
        return error_set(error, WEIR_INVALID,
                         "%s: %.*s is not a name: write one such as order_id or \"Order Id\"",
                         option, BYTES_ARG(bytes_of(text)));
    }
    return WEIR_OK;
}

weir_status table_name_parse(struct arena *arena, const char *text, struct table_name *name,
                             weir_error *error)
{
    *name = (struct table_name){0};
    weir_bytes rest = bytes_of(text);
    weir_status status = take(arena, &rest, '.', &name->table);
    if (status == WEIR_OK && rest.size > 0 && rest.data[0] == '.') {
        name->schema = name->table;
        rest = (weir_bytes){rest.data + 1, rest.size - 1};
        status = take(arena, &rest, '.', &name->table);
    }
    if (status == WEIR_NO_MEMORY) {
        return error_no_memory(error);
    }
    if (status != WEIR_OK || rest.size > 0) {
        return error_set(error, WEIR_INVALID,
                         "table: %.*s is not a table's name: write one such as events, shop.events "
                         "or \"Order Events\"",
                         BYTES_ARG(bytes_of(text)));
    }
    return WEIR_OK;
}
