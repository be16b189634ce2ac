/* A selector names a part of a message: "/tenant/id", "attr:NAME", "column:NAME", or "message:"
 * and one of id, key and body. */
#ifndef WEIR_BASE_SELECTOR_H
#define WEIR_BASE_SELECTOR_H

#include "base/arena.h"

enum selector_kind {
    SELECT_NOTHING,
    SELECT_POINTER,
    SELECT_ATTRIBUTE,
    SELECT_COLUMN,
    SELECT_ID,
    SELECT_KEY,
    SELECT_BODY
};

struct selector {
    enum selector_kind kind;
    const char *name; /* of an attribute or a column; else the whole selector */
};

/* The name is copied into the arena. */
weir_status selector_parse(struct arena *arena, weir_bytes text, struct selector *selector,
                           weir_error *error);
/* Whether the text starts as a selector does, so that a fault in the rest is a mistake. */
bool selector_is_meant(weir_bytes text);
/* What is written before its name. */
const char *selector_prefix(struct selector selector);

#endif
