#include "port/filter.h"

#include "base/error.h"

weir_status filter_parse(struct arena *arena, weir_bytes text, struct filter *filter,
                         weir_error *error)
{
    weir_bytes rest = text;
    weir_bytes selector = bytes_cut(&rest, '=');
    size_t count = 1;
    for (size_t i = 0; i < rest.size; i++) {
        if (rest.data[i] == ',') {
            count++;
        }
    }
    const char **values = arena_take(arena, count * sizeof *values);
    if (!values) {
        return error_no_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        weir_bytes value = bytes_trim(bytes_cut(&rest, ','));
        if (value.size == 0) {
            return error_set(error, WEIR_INVALID,
                             "\"%.*s\" needs a selector and values, such as /type=order,refund",
                             BYTES_ARG(text));
        }
        values[i] = arena_copy(arena, value).data;
        if (!values[i]) {
            return error_no_memory(error);
        }
    }
    filter->values = (struct texts){values, count};
    return selector_parse(arena, selector, &filter->selector, error);
}
