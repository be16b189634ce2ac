/* Making and freeing the public gates. */
#include <stdlib.h>

#include "base/error.h"
#include "gate/gate_state.h"

weir_gate *weir_gate_ref(weir_gate *gate)
{
    atomic_fetch_add(&gate->references, 1);
    return gate;
}

/* NOLINTNEXTLINE(misc-no-recursion): to MAX_DEPTH */
void weir_gate_unref(weir_gate *gate)
{
    if (!gate || atomic_fetch_sub(&gate->references, 1) > 1) {
        return;
    }
    for (size_t i = 0; i < gate->member_count; i++) {
        gate_unlisten(&gate->members[i].listener);
        weir_gate_unref(gate->members[i].gate);
    }
    if (gate->ops.destroy) {
        gate->ops.destroy(gate->self);
    }
    pthread_cond_destroy(&gate->woken);
    arena_free(&gate->arena);
    free(gate->chain.gates);
    free(gate->members);
    free(gate);
}

/* The id must last. */
static weir_gate *gate_new(const char *id, const weir_gate_ops *ops)
{
    weir_gate *gate = malloc(sizeof *gate);
    if (gate) {
        *gate = (weir_gate){.references = 1, .id = id, .ops = *ops};
        pthread_cond_init(&gate->woken, NULL);
    }
    return gate;
}

weir_status weir_gate_new(weir_gate **gate, const char *id, const weir_gate_ops *ops, void *self,
                          weir_error *error)
{
    *gate = NULL;
    weir_gate_ops known = {0};
    if (ops) {
        memcpy(&known, ops, MIN(ops->size, sizeof known));
    }
    if (!known.request || !known.release) {
        return error_set(error, WEIR_INVALID, "a gate's ops need `size`, `request` and `release`");
    }
    weir_gate *made = gate_new("gate", &known);
    if (!made) {
        return error_no_memory(error);
    }
    made->self = self;
    if (id && weir_gate_set_id(made, id, error) != WEIR_OK) {
        made->ops.destroy = NULL;
        weir_gate_unref(made);
        return WEIR_NO_MEMORY;
    }
    *gate = made;
    return WEIR_OK;
}

weir_status weir_gate_new_concurrency(weir_gate **gate, uint32_t limit, weir_error *error)
{
    *gate = gate_new("concurrency", &concurrency_gate_ops);
    if (!*gate) {
        return error_no_memory(error);
    }
    (*gate)->self = &(*gate)->builtin.concurrency;
    (*gate)->builtin.concurrency.limit = limit;
    (*gate)->has_limit = true;
    return WEIR_OK;
}

static weir_status batch_gate_new(weir_gate **gate, const char *id, const weir_gate_ops *ops,
                                  uint32_t batch, weir_error *error)
{
    *gate = NULL;
    if (batch == 0) {
        return error_set(error, WEIR_INVALID, "a gate's batch must be at least 1");
    }
    *gate = gate_new(id, ops);
    if (!*gate) {
        return error_no_memory(error);
    }
    (*gate)->batch = batch;
    (*gate)->builtin.throughput.batch = batch;
    (*gate)->builtin.full_batch.batch = batch;
    return WEIR_OK;
}

weir_status weir_gate_new_throughput(weir_gate **gate, uint32_t batch, weir_error *error)
{
    weir_status status = batch_gate_new(gate, "throughput", &throughput_gate_ops, batch, error);
    if (status == WEIR_OK) {
        (*gate)->self = &(*gate)->builtin.throughput;
    }
    return status;
}

weir_status weir_gate_new_full_batch(weir_gate **gate, uint32_t batch, weir_error *error)
{
    weir_status status = batch_gate_new(gate, "full-batch", &full_batch_gate_ops, batch, error);
    if (status == WEIR_OK) {
        (*gate)->self = &(*gate)->builtin.full_batch;
    }
    return status;
}

static uint32_t composite_request(void *self, uint32_t amount, weir_time now, weir_time *retry_at)
{
    return chain_request(self, amount, now, retry_at);
}

static void composite_release(void *self, uint32_t amount, weir_release_reason reason)
{
    chain_release(self, amount, reason);
}

static void composite_fetched(void *self, uint32_t count)
{
    chain_fetched(self, count);
}

/* With room for that many gates in its chain. */
static weir_gate *composite_new(const char *id, size_t count)
{
    static const weir_gate_ops ops = {
        .size = sizeof ops,
        .request = composite_request,
        .release = composite_release,
        .fetched = composite_fetched,
    };
    weir_gate *gate = gate_new(id, &ops);
    if (!gate) {
        return NULL;
    }
    gate->self = &gate->chain;
    gate->chain.gates = calloc(count, sizeof(struct gate));
    gate->members = calloc(count, sizeof(struct gate_member));
    if (!gate->chain.gates || !gate->members) {
        weir_gate_unref(gate);
        return NULL;
    }
    return gate;
}

static void add_member(weir_gate *composite, weir_gate *gate)
{
    struct gate_member *member = &composite->members[composite->member_count++];
    *member = (struct gate_member){
        .listener = {.wake = gate_wake_composite},
        .gate = weir_gate_ref(gate),
        .composite = composite,
    };
    composite->chain.gates[composite->chain.count++] = gate_view(gate);
    composite->depth = MAX(composite->depth, gate->depth + 1);
    if (gate->batch > 0 && (composite->batch == 0 || gate->batch < composite->batch)) {
        composite->batch = gate->batch;
    }
    gate_listen(gate, &member->listener);
}

weir_status weir_gate_new_composite(weir_gate **gate, weir_gate *const *gates, size_t count,
                                    weir_error *error)
{
    *gate = NULL;
    if (count == 0 || !gates) {
        return error_set(error, WEIR_INVALID, "a composite needs at least one gate");
    }
    for (size_t i = 0; i < count; i++) {
        if (!gates[i]) {
            return error_set(error, WEIR_INVALID, "gate %zu of a composite is NULL", i);
        }
        if (gates[i]->depth == MAX_DEPTH) {
            return error_set(error, WEIR_INVALID, "composites nest at most %d deep", MAX_DEPTH);
        }
    }
    *gate = composite_new("composite", count);
    if (!*gate) {
        return error_no_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        add_member(*gate, gates[i]);
    }
    return WEIR_OK;
}

weir_status weir_gate_new_mode(weir_gate **gate, weir_mode mode, uint32_t max_in_flight,
                               uint32_t batch, weir_error *error)
{
    *gate = NULL;
    if (!weir_mode_name(mode)) {
        return error_set(error, WEIR_INVALID, "%d is not a mode", (int)mode);
    }
    if (batch == 0 || batch > max_in_flight) {
        return error_set(error, WEIR_INVALID,
                         "a batch of %u does not fit: it must be from 1 to max_in_flight, %u",
                         batch, max_in_flight);
    }
    weir_gate *made = composite_new(weir_mode_name(mode), MAX_MODE_GATES);
    if (!made) {
        return error_no_memory(error);
    }
    made->chain.count =
        mode_gates_init(&made->builtin, made->chain.gates, mode, max_in_flight, batch);
    made->batch = batch;
    made->has_limit = true;
    *gate = made;
    return WEIR_OK;
}
