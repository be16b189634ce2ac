/* Public gates, as a consumer puts them in its chain. */
#ifndef WEIR_GATE_GATE_H
#define WEIR_GATE_GATE_H

#include "base/list.h"
#include "flow/gate.h"

/* One recursive lock covers every public gate. Hold it around a whole chain_request: then no
 * other chain is refused because of a surplus, and releasing that surplus need wake nobody. */
void gates_lock(void);
void gates_unlock(void);

/* Borrows the gate. Its ops, `fetched` among them, are called under gates_lock. */
struct gate gate_view(weir_gate *gate);

/* `wake` is called when the gate may grant more: from any thread, and under a lock, so it does
 * little more than loop_wake. */
struct gate_listener {
    struct link link;
    void (*wake)(struct gate_listener *listener);
};

/* A listener hears one gate. Once gate_unlisten returns, no `wake` is running or to come; it also
 * takes a zeroed listener. */
void gate_listen(weir_gate *gate, struct gate_listener *listener);
void gate_unlisten(struct gate_listener *listener);

/* Whether the gate, or any member of it, has more than one listener. Any thread. */
bool gate_is_shared(weir_gate *gate);

#endif
