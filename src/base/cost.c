#include "base/cost.h"

#include <math.h>

#include "base/error.h"
#include "base/units.h"

#define MAX_FIXED_COST 1000000000

static weir_status parse_result(struct arena *arena, weir_bytes pointer, struct cost *cost,
                                weir_error *error)
{
    cost->kind = COST_RESULT;
    if (pointer.size == 0 || pointer.data[0] != '/') {
        return error_set(error, WEIR_INVALID,
                         "\"result:%.*s\" needs a JSON Pointer, such as result:/usage/total_tokens",
                         BYTES_ARG(pointer));
    }
    return selector_parse(arena, pointer, &cost->selector, error);
}

weir_status cost_parse(struct arena *arena, weir_bytes text, struct cost *cost, weir_error *error)
{
    *cost = (struct cost){.fixed = 1};
    weir_bytes rest = text;
    weir_bytes prefix = bytes_cut(&rest, ':');
    if (rest.data && bytes_is_word(prefix, "result")) {
        return parse_result(arena, rest, cost, error);
    }
    if (rest.data || (text.size > 0 && text.data[0] == '/')) {
        cost->kind = COST_STATED;
        return selector_parse(arena, text, &cost->selector, error);
    }
    double number;
    rest = text;
    if (bytes_is_word(text, "bytes")) {
        cost->kind = COST_BYTES;
    } else if (bytes_is_word(text, "request")) {
        cost->kind = COST_REQUEST;
    } else if (number_take(&rest, &number) && rest.size == 0 && number == floor(number) &&
               number >= 1 && number <= MAX_FIXED_COST) {
        cost->fixed = (uint64_t)number;
    } else {
        return error_set(error, WEIR_INVALID,
                         "\"%.*s\" must be a whole number from 1 to %d, or bytes, or request, or a "
                         "selector such as /weight or result:/usage/total_tokens",
                         BYTES_ARG(text), MAX_FIXED_COST);
    }
    return WEIR_OK;
}

bool cost_read(weir_bytes text, uint64_t *credits)
{
    weir_bytes rest = bytes_trim(text);
    double number;
    if (!number_take(&rest, &number) || rest.size > 0 || !(number < 0x1p53)) {
        return false;
    }
    *credits = (uint64_t)ceil(number);
    return true;
}
