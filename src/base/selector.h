/* A selector names a part of a message: "/tenant/id", "attr:NAME" or "column:NAME". */
#ifndef WEIR_BASE_SELECTOR_H
#define WEIR_BASE_SELECTOR_H

#include "base/arena.h"

enum selector_kind { SELECT_NOTHING, SELECT_POINTER, SELECT_ATTRIBUTE, SELECT_COLUMN };

struct selector {
    enum selector_kind kind;
    const char *name; /* the JSON Pointer, or the name after the colon */
};

/* The name is copied into the arena. */
weir_status selector_parse(struct arena *arena, weir_bytes text, struct selector *selector,
                           weir_error *error);

#endif
