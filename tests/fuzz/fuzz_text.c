/* A message's body, and any other bytes: parsed as JSON, and written as text that stays text. */
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
    if (!condition) {
        abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    weir_bytes bytes = {(const char *)data, size};
    struct json_parser parser = {0};
    json *root;
    bool is_json = json_parse_strictly(&parser, bytes, &root, NULL) == WEIR_OK;
    if (is_json) {
        require(text_is_utf8(bytes));
        json_text(json_at_pointer(root, "/a/0"));
    }

    struct buffer compact = {0};
    if (json_write_compact(&compact, bytes)) {
        require(!strpbrk(compact.data, "\r\n"));
        require(is_json || size > JSON_MAX_DEPTH);
        require(!is_json ||
                json_parse_strictly(&parser, buffer_bytes(&compact), &root, NULL) == WEIR_OK);
    } else {
        require(!is_json && compact.size == 0);
    }
    buffer_free(&compact);

    struct buffer quoted = {0};
    json_write_string(&quoted, bytes);
    require(json_parse_strictly(&parser, buffer_bytes(&quoted), &root, NULL) == WEIR_OK);
    require(!text_is_utf8(bytes) || bytes_equal(json_string(root), bytes));
    buffer_free(&quoted);
    json_parser_free(&parser);

    char line[40];
    text_printable(line, sizeof line, bytes);
    require(text_is_utf8(bytes_of(line)) && !strpbrk(line, "\r\n\x1b"));

    struct arena arena = {0};
    weir_bytes decoded;
    require(text_base64_decode(&arena, bytes, &decoded) != WEIR_OK || decoded.size <= size);
    arena_free(&arena);
    return 0;
}
