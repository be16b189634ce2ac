#include "base/json.h"

#include <errno.h>
#include <json-c/json.h>
#include <json-c/json_visit.h>
#include <limits.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/json_scan.h"

static weir_status build_tree(struct json_parser *parser, weir_bytes text, weir_error *error)
{
    if (text.size == 0 || text.size >= INT_MAX) {
        return json_scan_refuse(error, text.size ? "too much text" : "no text", 0);
    }
    if (!parser->tokener) {
        parser->tokener = json_tokener_new_ex(JSON_MAX_DEPTH + 1);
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
        return error_set(error, WEIR_INVALID, "JSON nested more than %d deep", JSON_MAX_DEPTH);
    }
    if (fault != json_tokener_success || end < text.size) {
        return json_scan_refuse(
            error, fault ? json_tokener_error_desc(fault) : "unexpected character", end);
    }
    return WEIR_OK;
}

static int restore_number(json *value, int flags, json *parent, const char *name, size_t *index,
                          void *user)
{
    (void)flags;
    (void)parent;
    (void)name;
    (void)index;
    (void)user;
    if (json_object_is_type(value, json_type_double) && json_object_get_userdata(value)) {
        json_scan_restore_number(json_object_get_userdata(value));
    }
    return JSON_C_VISIT_RETURN_CONTINUE;
}

static weir_status build_rewritten_tree(struct json_parser *parser, weir_bytes text,
                                        weir_bytes rewritten, weir_error *error)
{
    weir_status status = build_tree(parser, rewritten, error);
    if (status == WEIR_OK) {
        json_c_visit(parser->root, 0, restore_number, NULL);
    } else if (status == WEIR_INVALID) { /* for the offset of the fault in the text as it came */
        json_parser_clear(parser);
        build_tree(parser, text, error);
    }
    return status;
}

static weir_status parse(struct json_parser *parser, weir_bytes text, bool strict, json **root,
                         weir_error *error)
{
    json_parser_clear(parser);
    struct buffer rewritten = {0};
    weir_status status = json_scan(text, strict, &rewritten, error);
    if (status == WEIR_OK && rewritten.size > 0) {
        status = build_rewritten_tree(parser, text, buffer_bytes(&rewritten), error);
    } else if (status == WEIR_OK) {
        status = build_tree(parser, text, error);
    }
    buffer_free(&rewritten);
    *root = status == WEIR_OK ? parser->root : NULL;
    return status;
}

weir_status json_parse(struct json_parser *parser, weir_bytes text, json **root, weir_error *error)
{
    return parse(parser, text, false, root, error);
}

weir_status json_parse_strictly(struct json_parser *parser, weir_bytes text, json **root,
                                weir_error *error)
{
    return parse(parser, text, true, root, error);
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

json *json_child(json *parent, const char *name)
{
    return json_is_array(parent) ? json_element(parent, strtoul(name, NULL, 10))
                                 : json_member(parent, name);
}

bool json_replace(json *parent, const char *name, weir_bytes text)
{
    if (json_is_object(parent) && !text.data) {
        json_object_object_del(parent, name); /* which may free `name` */
        return true;
    }
    if (!json_child(parent, name)) {
        return true;
    }
    json *value = text.data ? json_object_new_string_len(text.data, (int)text.size) : NULL;
    if (text.data && !value) {
        return false;
    }
    /* Neither allocates for a child that is there. */
    if (json_is_array(parent)) {
        json_object_array_put_idx(parent, strtoul(name, NULL, 10), value);
    } else {
        json_object_object_add(parent, name, value);
    }
    return true;
}

json *json_at_pointer(json *root, const char *pointer)
{
    json *value = NULL;
    return json_pointer_get(root, pointer, &value) == 0 ? value : NULL;
}

bool json_has_pointer(json *root, const char *pointer)
{
    json *value;
    return json_pointer_get(root, pointer, &value) == 0;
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
    if (!value || text.data) {
        return text;
    }
    int flags = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;
    text.data = json_object_to_json_string_length(value, flags, &text.size);
    for (char *mark = text.data ? strchr(text.data, JSON_NUL_MARK) : NULL; mark;
         mark = strchr(mark, JSON_NUL_MARK)) {
        *mark = '\\';
    }
    return text;
}

int64_t json_integer(json *value, int64_t otherwise)
{
    if (json_object_is_type(value, json_type_int)) {
        return json_object_get_int64(value);
    }
    bool is_long = json_object_is_type(value, json_type_double);
    weir_bytes text = is_long ? json_text(value) : json_string(value);
    if (text.size == 0) {
        return otherwise;
    }
    char *end;
    errno = 0;
    long long number = strtoll(text.data, &end, 10);
    return errno == 0 && end == text.data + text.size ? number : otherwise;
}

bool json_is_true(json *value)
{
    return json_object_is_type(value, json_type_boolean) && json_object_get_boolean(value);
}
