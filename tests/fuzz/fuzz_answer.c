/* Whatever a pipe: worker writes gives a verdict, and only "ack" and "result" acknowledge. Whatever
 * a message holds, its request is one line of JSON. */
#include <stdlib.h>

#include "base/json.h"
#include "sink/command/protocol.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    weir_bytes bytes = {(const char *)data, size};
    struct attribute attribute = {.name = bytes, .value = bytes};
    weir_message message = {.id = bytes_of("7"), .body = bytes, .attributes = {&attribute, 1}};
    bool understood = protocol_read_answer(bytes, &message);
    bool has_k = memchr(data, 'k', size) || memchr(data, 'K', size);
    if (message.verdict == 0 || message.delay < 0 ||
        (message.verdict == WEIR_ACK && !(understood && (has_k || protocol_is_result(bytes))))) {
        abort();
    }
    free(message.reason);

    struct buffer request = {0};
    struct json_parser parser = {0};
    json *root;
    struct pipe_request pieces = {0};
    if (!protocol_begin_request(&pieces, &message)) {
        abort();
    }
    buffer_add(&request, buffer_bytes(&pieces.text));
    while (pieces.rest.size > 0) {
        protocol_continue_request(&pieces);
        buffer_add(&request, buffer_bytes(&pieces.text));
    }
    buffer_free(&pieces.text);
    weir_bytes line = {request.data, request.size - 1};
    if (memchr(line.data, '\n', line.size) ||
        json_parse_strictly(&parser, line, &root, NULL) != WEIR_OK) {
        abort();
    }
    json_parser_free(&parser);
    buffer_free(&request);
    return 0;
}
