/* A body in an envelope, and the trace context among the attributes that come out of it. */
#include <stdlib.h>

#include "core/fetcher/unwrap.h"
#include "port/trace.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const unsigned both = WRAPPED_BY_SNS | WRAPPED_BY_EVENTBRIDGE;
    struct arena arena = {0};
    struct json_parser parser = {0};
    weir_message message = {.body = arena_copy(&arena, (weir_bytes){(const char *)data, size})};
    unsigned noticed = message_envelope(&message, &parser);
    message_unwrap(&message, both, &parser, &arena);
    const char *inner = message.body.data;
    message_unwrap(&message, both, &parser, &arena);
    if (message.body.data != inner || (message.unwrapped & noticed) != noticed) {
        abort();
    }
    struct trace_context context = message_trace_context(&message);
    for (enum trace_field field = 0; field < TRACE_FIELD_COUNT; field++) {
        weir_bytes value = context.values[field];
        if (value.data && strcspn(value.data, "\r\n") != value.size) {
            abort();
        }
    }
    json_parser_free(&parser);
    arena_free(&arena);
    return 0;
}
