/* JSON, in and out. This is the only module that knows json-c. */
#ifndef WEIR_BASE_JSON_H
#define WEIR_BASE_JSON_H

#include "base/buffer.h"

#define JSON_MAX_DEPTH 256
/* These bound a tree's memory: a value takes about 100 bytes there, and an object 800. */
#define JSON_MAX_VALUES 500000
#define JSON_MAX_OBJECTS 100000 /* in a reply; not in a message's body */

/* A value, borrowed from its parser until the next parse. NULL is both null and "not there", and
 * every reader below takes it. */
typedef struct json_object json;

/* A zeroed parser is ready. One thread at a time. */
struct json_parser {
    struct json_tokener *tokener;
    json *root;
};

/* For a service's reply. Names and strings keep their characters, and numbers their digits; half a
 * surrogate pair is no character, and becomes U+FFFD. WEIR_INVALID with the cause, also past the
 * limits above, or WEIR_NO_MEMORY. */
weir_status json_parse(struct json_parser *parser, weir_bytes text, json **root, weir_error *error);
/* For a message's body: also refuses what RFC 8259 does and json-c does not (NaN, single quotes,
 * raw control characters, bad UTF-8). */
weir_status json_parse_strictly(struct json_parser *parser, weir_bytes text, json **root,
                                weir_error *error);
/* Frees the last parse's values. The parser can be used again after either. */
void json_parser_clear(struct json_parser *parser);
void json_parser_free(struct json_parser *parser);

bool json_is_object(json *value);
bool json_is_array(json *value);
json *json_member(json *object, const char *name);
/* An object's member, or the element of an array whose index is written out. */
json *json_child(json *parent, const char *name);
/* Puts a string in that child's place. With NULL data it removes a member, or makes an element
 * null. False without memory. */
bool json_replace(json *parent, const char *name, weir_bytes text);
/* By RFC 6901. */
json *json_at_pointer(json *root, const char *pointer);
/* Tells a null from nothing. */
bool json_has_pointer(json *root, const char *pointer);
/* 0 unless it is an array. */
size_t json_length(json *array);
json *json_element(json *array, size_t index);
/* Walks an object: start with *cursor NULL, and stop at false. A NUL in a name comes as bytes
 * that are not UTF-8. */
bool json_next_member(json *object, void **cursor, const char **name, json **value);

/* NUL-terminated. The data is NULL unless the value is a string. */
weir_bytes json_string(json *value);
/* A string as it is, any other value as compact JSON. The data is NULL for NULL. */
weir_bytes json_text(json *value);
/* Of an integer, or a string that holds one; else `otherwise`. */
int64_t json_integer(json *value, int64_t otherwise);
bool json_is_true(json *value);

/* Appends a quoted string. Bytes that are not UTF-8 become U+FFFD. */
void json_write_string(struct buffer *out, weir_bytes text);
/* The same, without the quotes. */
void json_write_escaped(struct buffer *out, weir_bytes text);
/* Appends the bytes in base64, quoted. */
void json_write_base64(struct buffer *out, weir_bytes bytes);
/* Appends the text without its blanks, and otherwise as it is spelled. False, with nothing
 * appended, unless it is one value by RFC 8259, nested no deeper than JSON_MAX_DEPTH. */
bool json_write_compact(struct buffer *out, weir_bytes text);
/* Appends a further member to an open object: ,"name":"text". The name must need no escape. */
void json_write_member(struct buffer *out, const char *name, weir_bytes text);
/* The same for a duration that is not negative, in seconds. */
void json_write_seconds(struct buffer *out, const char *name, weir_duration duration);

#endif
