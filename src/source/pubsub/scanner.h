/* Walks JSON without building a tree. A tree of a pull's reply would be half of all that a message
 * costs, and most of the reply is base64 that needs no parsing. The scanner knows only brackets,
 * commas and plain strings: it leaves escapes and numbers to the JSON parser. */
#ifndef WEIR_SOURCE_PUBSUB_SCANNER_H
#define WEIR_SOURCE_PUBSUB_SCANNER_H

#include "base/json.h"

/* Start with `rest` and `parser`. A failure sticks in `status`, and ends every loop. */
struct reply_scanner {
    weir_bytes rest;
    struct json_parser *parser;
    weir_status status; /* WEIR_INVALID or WEIR_NO_MEMORY */
    unsigned depth;
    bool opened; /* a bracket was the last thing taken */
};

/* Takes the next value's opening bracket, if it is that one: '{' or '['. */
bool scanner_enter(struct reply_scanner *scanner, char bracket);
/* Each moves to the next value, which the caller must take, or past the closing bracket. */
bool scanner_member(struct reply_scanner *scanner, weir_bytes *name);
bool scanner_element(struct reply_scanner *scanner);

/* Takes a value: a string's content, or any other value's JSON. The data is NULL for null. Like a
 * name, it lasts until the next call, and is not NUL-terminated. */
weir_bytes scanner_value(struct reply_scanner *scanner);

/* The status, which is WEIR_INVALID if anything is left. */
weir_status scanner_end(struct reply_scanner *scanner);

#endif
