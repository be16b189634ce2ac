/* The inside of a public gate: gate_new.c makes and frees one, and gate.c runs it. */
#ifndef WEIR_GATE_GATE_STATE_H
#define WEIR_GATE_GATE_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/arena.h"
#include "gate/gate.h"

#define MAX_DEPTH 16

struct gate_member {
    struct gate_listener listener;
    weir_gate *gate, *composite;
};

struct weir_gate {
    atomic_size_t references;
    _Atomic(const char *) id;
    weir_gate_ops ops;
    void *self;
    uint32_t batch; /* 0 if it has none */
    uint32_t depth;
    struct gate_member *members;
    size_t member_count;

    /* Under the state lock. */
    struct arena arena;
    struct mode_gates builtin;
    bool has_limit; /* which is builtin.concurrency's */
    struct chain chain;
    uint64_t out; /* granted, and not yet back */

    /* Under the wake lock. */
    struct list listeners;
    pthread_cond_t woken;
    uint64_t wakes;
};

/* The `wake` of a member's listener. */
void gate_wake_composite(struct gate_listener *member);

#endif
