/* What a message costs: "5", "bytes", "request", a selector, or "result:" and a JSON Pointer. */
#ifndef WEIR_BASE_COST_H
#define WEIR_BASE_COST_H

#include "base/selector.h"

enum cost_kind {
    COST_FIXED,
    COST_BYTES,   /* the size of its body */
    COST_REQUEST, /* one for a delivery, however many messages it holds */
    COST_STATED,  /* by the message */
    COST_RESULT   /* stated by its result */
};

struct cost {
    enum cost_kind kind;
    uint64_t fixed;           /* 1, unless it is COST_FIXED */
    struct selector selector; /* where it is stated */
};

/* The selector's name is copied into the arena. */
weir_status cost_parse(struct arena *arena, weir_bytes text, struct cost *cost, weir_error *error);
/* Reads a cost that a message or a result states, and rounds it up. */
bool cost_read(weir_bytes text, uint64_t *credits);

#endif
