/* Gates decide how much may be fetched. These are the bare ones: no lock, clock or waiting.
 *
 * A fetch that was granted g and brought k reports fetched(k) and then releases g - k, even if that
 * is 0, as WEIR_PARTIAL_FETCH; or all g as WEIR_NONE_FETCHED or WEIR_FETCH_FAILED. Each of the k is
 * later released as WEIR_PROCESSED. A gate only ever lowers *retry_at, which starts as NEVER. */
#ifndef WEIR_FLOW_GATE_H
#define WEIR_FLOW_GATE_H

#include <weir/gate.h>

#include "base/macros.h"

struct gate {
    const weir_gate_ops *ops;
    void *self;
    const char *id;
    uint32_t granted; /* the chain's scratch */
};

struct chain {
    struct gate *gates;
    size_t count;
    const char *tightest; /* the id of the gate that last lowered the last request, or NULL */
};

/* Asks each gate for what the one before it granted, stops at zero, and hands the surplus back. */
uint32_t chain_request(struct chain *chain, uint32_t amount, weir_time now, weir_time *retry_at);
void chain_fetched(struct chain *chain, uint32_t count);
void chain_release(struct chain *chain, uint32_t amount, weir_release_reason reason);

/* Grants what is free. The limit may be changed at any time, also to less than is taken. */
struct concurrency_gate {
    uint32_t limit;
    uint32_t taken;
};

/* Grants a batch at most. In low throughput, only while no poll is open. */
struct throughput_gate {
    uint32_t batch;
    bool high;
    /* If set, throughput is always high, with a poll for each batch that this gate allows. */
    const struct concurrency_gate *fixed;
    uint32_t polls;  /* open */
    uint32_t asked;  /* permits in them */
    uint32_t newest; /* what is left of the last grant */
    uint32_t in_flight;
};

/* Grants a whole batch or nothing. */
struct full_batch_gate {
    uint32_t batch;
};

extern const weir_gate_ops concurrency_gate_ops, throughput_gate_ops, full_batch_gate_ops;

#define MAX_MODE_GATES 3

struct mode_gates {
    struct concurrency_gate concurrency;
    struct throughput_gate throughput;
    struct full_batch_gate full_batch;
};

/* Sets up a mode's chain in `gates`, and returns its length. `state` must then not move. */
size_t mode_gates_init(struct mode_gates *state, struct gate gates[MAX_MODE_GATES], weir_mode mode,
                       uint32_t max_in_flight, uint32_t batch);

#endif
