#include "base/json.h"

#include <errno.h>
#include <json-c/json.h>
#include <limits.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/text.h"

static weir_status refuse(weir_error *error, const char *cause, size_t at)
{
    return error_set(error, WEIR_INVALID, "not JSON: %s at byte %zu", cause, at + 1);
}

static weir_status too_deep(weir_error *error)
{
    return error_set(error, WEIR_INVALID, "JSON nested more than %d deep", JSON_MOST_DEPTH);
}

weir_status json_parse(struct json_parser *parser, weir_bytes text, json **root, weir_error *error)
{
    json_parser_clear(parser);
    *root = NULL;
    if (text.size == 0 || text.size >= INT_MAX) {
        return refuse(error, text.size ? "too much text" : "no text", 0);
    }
    if (!parser->tokener) {
        parser->tokener = json_tokener_new_ex(JSON_MOST_DEPTH + 1);
        if (!parser->tokener) {
            return error_no_memory(error);
        }
        json_tokener_set_flags(parser->tokener, JSON_TOKENER_STRICT);
    }
    struct json_tokener *tokener = parser->tokener;
    json_tokener_reset(tokener);
    errno = 0;
    parser->root = json_tokener_parse_ex(tokener, text.data, (int)text.size);
    size_t end = json_tokener_get_parse_end(tokener);
    if (json_tokener_get_error(tokener) == json_tokener_continue) {
        parser->root = json_tokener_parse_ex(tokener, "", 1); /* only now is a bare number whole */
    }
    if (errno == ENOMEM) { /* json-c 0.16 has no error of its own for this */
        return error_no_memory(error);
    }
    enum json_tokener_error fault = json_tokener_get_error(tokener);
    if (fault == json_tokener_error_depth) {
        return too_deep(error);
    }
    if (fault != json_tokener_success || end < text.size) {
        return refuse(error, fault ? json_tokener_error_desc(fault) : "unexpected character", end);
    }
    *root = parser->root;
    return WEIR_OK;
}

static bool is_digit(weir_bytes text, size_t at)
{
    return at < text.size && text.data[at] >= '0' && text.data[at] <= '9';
}

/* Whether json-c would take this byte, outside a string, though it is not JSON. */
static bool is_lax(weir_bytes text, size_t at)
{
    switch (text.data[at]) {
    case '\'':
    case 'N':
    case 'I':
        return true;
    case '.':
        return !is_digit(text, at - 1) || !is_digit(text, at + 1);
    case '0':
        at -= at > 0 && text.data[at - 1] == '-';
        return is_digit(text, at + 1 + (text.data[at] == '-')) && !is_digit(text, at - 1) &&
               (at == 0 || !strchr(".eE+", text.data[at - 1]));
    default:
        return false;
    }
}

weir_status json_parse_strictly(struct json_parser *parser, weir_bytes text, json **root,
                                weir_error *error)
{
    size_t values = 1;
    unsigned char all_bits = 0;
    bool quoted = false;
    *root = NULL;
    for (size_t at = 0; at < text.size; at++) {
        unsigned char c = (unsigned char)text.data[at];
        all_bits |= c;
        if (quoted ? c < 0x20 : is_lax(text, at)) {
            return refuse(error, "unexpected character", at);
        }
        if (c == '"') {
            quoted = !quoted;
        } else if (quoted) {
            at += c == '\\';
        } else if ((c == ',' || c == '[' || c == '{') && ++values > JSON_MOST_VALUES) {
            return error_set(error, WEIR_INVALID, "JSON of more than %d values", JSON_MOST_VALUES);
        }
    }
    if (all_bits >= 0x80 && !text_is_utf8(text)) {
        return error_set(error, WEIR_INVALID, "not JSON: the text is not UTF-8");
    }
    return json_parse(parser, text, root, error);
}

void json_parser_clear(struct json_parser *parser)
{
    json_object_put(parser->root);
    parser->root = NULL;
}

void json_parser_free(struct json_parser *parser)
{
    json_parser_clear(parser);
    if (parser->tokener) {
        json_tokener_free(parser->tokener);
        parser->tokener = NULL;
    }
}

bool json_is_object(json *value)
{
    return json_object_is_type(value, json_type_object);
}

bool json_is_array(json *value)
{
    return json_object_is_type(value, json_type_array);
}

json *json_member(json *object, const char *name)
{
    json *value = NULL;
    json_object_object_get_ex(object, name, &value);
    return value;
}

json *json_at_pointer(json *root, const char *pointer)
{
    json *value = NULL;
    return json_pointer_get(root, pointer, &value) == 0 ? value : NULL;
}

size_t json_length(json *array)
{
    return json_is_array(array) ? json_object_array_length(array) : 0;
}

json *json_element(json *array, size_t index)
{
    return index < json_length(array) ? json_object_array_get_idx(array, index) : NULL;
}

bool json_next_member(json *object, void **cursor, const char **name, json **value)
{
    if (!json_is_object(object)) {
        return false;
    }
    struct lh_entry *entry =
        *cursor ? lh_entry_next(*cursor) : lh_table_head(json_object_get_object(object));
    if (!entry) {
        return false;
    }
    *cursor = entry;
    *name = lh_entry_k(entry);
    *value = lh_entry_v(entry);
    return true;
}

weir_bytes json_string(json *value)
{
    if (!json_object_is_type(value, json_type_string)) {
        return (weir_bytes){0};
    }
    return (weir_bytes){json_object_get_string(value), (size_t)json_object_get_string_len(value)};
}

weir_bytes json_text(json *value)
{
    weir_bytes text = json_string(value);
    if (value && !text.data) {
        int flags = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;
        text.data = json_object_to_json_string_length(value, flags, &text.size);
    }
    return text;
}

int64_t json_integer(json *value, int64_t otherwise)
{
    if (json_object_is_type(value, json_type_int)) {
        return json_object_get_int64(value);
    }
    weir_bytes text = json_string(value);
    if (text.size == 0) {
        return otherwise;
    }
    char *end;
    errno = 0;
    long long number = strtoll(text.data, &end, 10);
    return errno == 0 && end == text.data + text.size ? number : otherwise;
}

bool json_is_clamped(json *value)
{
    return json_object_is_type(value, json_type_int) &&
           (json_object_get_uint64(value) == UINT64_MAX ||
            json_object_get_int64(value) == INT64_MIN);
}

bool json_is_true(json *value)
{
    return json_object_is_type(value, json_type_boolean) && json_object_get_boolean(value);
}

void json_write_string(struct buffer *out, weir_bytes text)
{
    buffer_add_char(out, '"');
    size_t plain = 0; /* where the run that needs no escape began */
    for (size_t at = 0; at < text.size;) {
        unsigned char c = (unsigned char)text.data[at];
        size_t size = c < 0x80 ? 1 : text_character_size(text, at);
        if (size > 0 && c >= 0x20 && c != '"' && c != '\\') {
            at += size;
            continue;
        }
        buffer_add(out, (weir_bytes){text.data + plain, at - plain});
        if (c == '"' || c == '\\' || c == '\n') {
            buffer_add_text(out, c == '"' ? "\\\"" : c == '\\' ? "\\\\" : "\\n");
        } else {
            buffer_format(out, "\\u%04x", size > 0 ? c : 0xFFFDU);
        }
        plain = ++at;
    }
    if (plain < text.size) {
        buffer_add(out, (weir_bytes){text.data + plain, text.size - plain});
    }
    buffer_add_char(out, '"');
}

void json_write_base64(struct buffer *out, weir_bytes bytes)
{
    buffer_add_char(out, '"');
    text_base64_encode(out, bytes);
    buffer_add_char(out, '"');
}

void json_write_member(struct buffer *out, const char *name, weir_bytes text)
{
    buffer_format(out, ",\"%s\":", name);
    json_write_string(out, text);
}
