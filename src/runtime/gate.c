/* The public gates: the core's bare ones, with a lock, a clock and waiting.
 *
 * The state lock is taken before the wake lock, never after, and no user code runs under the wake
 * lock. That is what lets weir_gate_wake be called from anywhere. */
#include "runtime/gate.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/units.h"
#include "io/thread.h"

#define MOST_DEPTH 16

struct member {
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
    struct member *members;
    size_t member_count;

    /* Under the state lock. */
    struct arena arena;
    struct mode_gates stock;
    bool has_limit; /* which is stock.concurrency's */
    struct chain chain;
    uint64_t out; /* granted, and not yet back */

    /* Under the wake lock. */
    struct list listeners;
    pthread_cond_t woken;
    uint64_t wakes;
};

static pthread_mutex_t state_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static pthread_mutex_t wake_lock = PTHREAD_MUTEX_INITIALIZER;
static size_t lock_depth;

void gates_lock(void)
{
    pthread_mutex_lock(&state_lock);
    lock_depth++;
}

void gates_unlock(void)
{
    lock_depth--;
    pthread_mutex_unlock(&state_lock);
}

static void wake_locked(weir_gate *gate)
{
    gate->wakes++;
    pthread_cond_broadcast(&gate->woken);
    LIST_EACH (listener, &gate->listeners, struct gate_listener, link) {
        listener->wake(listener);
    }
}

void weir_gate_wake(weir_gate *gate)
{
    pthread_mutex_lock(&wake_lock);
    wake_locked(gate);
    pthread_mutex_unlock(&wake_lock);
}

void gate_listen(weir_gate *gate, struct gate_listener *listener)
{
    pthread_mutex_lock(&wake_lock);
    list_append(&gate->listeners, &listener->link);
    pthread_mutex_unlock(&wake_lock);
}

void gate_unlisten(struct gate_listener *listener)
{
    pthread_mutex_lock(&wake_lock);
    list_remove(&listener->link);
    pthread_mutex_unlock(&wake_lock);
}

/* NOLINTNEXTLINE(misc-no-recursion): to MOST_DEPTH */
bool gate_is_shared(weir_gate *gate)
{
    pthread_mutex_lock(&wake_lock);
    bool shared = gate->listeners.count > 1;
    pthread_mutex_unlock(&wake_lock);
    for (size_t i = 0; !shared && i < gate->member_count; i++) {
        shared = gate_is_shared(gate->members[i].gate);
    }
    return shared;
}

/* Read before looking at the gate, so that a wake between the look and the wait is not lost. */
static uint64_t wakes_so_far(weir_gate *gate)
{
    pthread_mutex_lock(&wake_lock);
    uint64_t wakes = gate->wakes;
    pthread_mutex_unlock(&wake_lock);
    return wakes;
}

static void await_wake(weir_gate *gate, uint64_t seen, weir_time deadline)
{
    pthread_mutex_lock(&wake_lock);
    while (gate->wakes == seen && thread_wait(&gate->woken, &wake_lock, deadline)) {
    }
    pthread_mutex_unlock(&wake_lock);
}

static uint32_t view_request(void *self, uint32_t amount, weir_time now, weir_time *retry_at)
{
    weir_gate *gate = self;
    uint32_t granted = gate->ops.request(gate->self, amount, now, retry_at);
    gate->out += granted;
    return granted;
}

static void view_release(void *self, uint32_t amount, weir_release_reason reason)
{
    weir_gate *gate = self;
    gate->out -= MIN(gate->out, amount);
    gate->ops.release(gate->self, amount, reason);
    if (reason != WEIR_LIMITED) {
        weir_gate_wake(gate);
    }
}

static void view_fetched(void *self, uint32_t count)
{
    weir_gate *gate = self;
    if (gate->ops.fetched) {
        gate->ops.fetched(gate->self, count);
        weir_gate_wake(gate);
    }
}

struct gate gate_view(weir_gate *gate)
{
    static const weir_gate_ops ops = {sizeof ops, view_request, view_release, view_fetched, NULL};
    return (struct gate){.ops = &ops, .self = gate, .id = gate->id};
}

/* As a chain of one, which corrects a gate that grants more than it was asked for. */
static uint32_t ask(weir_gate *gate, uint32_t amount, weir_time *retry_at)
{
    struct gate view = gate_view(gate);
    struct chain chain = {.gates = &view, .count = 1};
    gates_lock();
    uint32_t granted = chain_request(&chain, amount, clock_now(), retry_at);
    gates_unlock();
    return granted;
}

uint32_t weir_gate_request(weir_gate *gate, uint32_t amount, weir_duration wait)
{
    uint64_t seen = wakes_so_far(gate);
    weir_time deadline = time_after(clock_now(), MAX(wait, 0));
    uint32_t granted = ask(gate, amount, &deadline);
    if (granted > 0 || amount == 0 || wait <= 0) {
        return granted;
    }
    await_wake(gate, seen, MAX(deadline, 0));
    return ask(gate, amount, &deadline);
}

uint32_t weir_gate_request_batch(weir_gate *gate, weir_duration wait)
{
    gates_lock();
    uint32_t batch = gate->batch > 0 ? gate->batch : MAX(gate->stock.concurrency.limit, 1);
    gates_unlock();
    return weir_gate_request(gate, batch, wait);
}

void weir_gate_fetched(weir_gate *gate, uint32_t count)
{
    gates_lock();
    view_fetched(gate, count);
    gates_unlock();
}

/* NOLINTNEXTLINE(misc-no-recursion): to MOST_DEPTH */
static void wake_with_members(weir_gate *gate)
{
    weir_gate_wake(gate);
    for (size_t i = 0; i < gate->member_count; i++) {
        wake_with_members(gate->members[i].gate);
    }
}

void weir_gate_release(weir_gate *gate, uint32_t amount, weir_release_reason reason)
{
    gates_lock();
    view_release(gate, amount, reason);
    /* Unless this is part of a request, others may have been refused because of that surplus. */
    if (reason == WEIR_LIMITED && lock_depth == 1) {
        wake_with_members(gate);
    }
    gates_unlock();
}

/* NOLINTNEXTLINE(misc-no-recursion): to MOST_DEPTH */
static uint64_t permits_out(const weir_gate *gate)
{
    uint64_t most = gate->out;
    for (size_t i = 0; i < gate->member_count; i++) {
        uint64_t out = permits_out(gate->members[i].gate);
        most = MAX(most, out);
    }
    return most;
}

weir_status weir_gate_drain(weir_gate *gate, weir_duration timeout, weir_error *error)
{
    weir_time deadline = time_after(clock_now(), MAX(timeout, 0));
    for (;;) {
        uint64_t seen = wakes_so_far(gate);
        gates_lock();
        uint64_t out = permits_out(gate);
        gates_unlock();
        if (out == 0) {
            return WEIR_OK;
        }
        if (clock_now() >= deadline) {
            return error_set(error, WEIR_TIMEOUT, "gate %s still has %llu permits out after %s",
                             weir_gate_id(gate), (unsigned long long)out,
                             duration_text(timeout).text);
        }
        await_wake(gate, seen, deadline);
    }
}

const char *weir_gate_id(const weir_gate *gate)
{
    return gate->id;
}

weir_status weir_gate_set_id(weir_gate *gate, const char *id, weir_error *error)
{
    if (!id) {
        return error_set(error, WEIR_INVALID, "a gate's id cannot be NULL");
    }
    gates_lock();
    const char *copy = arena_copy(&gate->arena, bytes_of(id)).data;
    if (copy) {
        gate->id = copy;
    }
    gates_unlock();
    return copy ? WEIR_OK : error_no_memory(error);
}

weir_status weir_gate_set_limit(weir_gate *gate, uint32_t limit, weir_error *error)
{
    if (!gate->has_limit) {
        return error_set(error, WEIR_UNSUPPORTED,
                         "gate %s has no limit to set: only a concurrency gate or a mode does",
                         weir_gate_id(gate));
    }
    gates_lock();
    gate->stock.concurrency.limit = limit;
    gates_unlock();
    weir_gate_wake(gate);
    return WEIR_OK;
}

weir_gate *weir_gate_ref(weir_gate *gate)
{
    atomic_fetch_add(&gate->references, 1);
    return gate;
}

/* NOLINTNEXTLINE(misc-no-recursion): to MOST_DEPTH */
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
    (*gate)->self = &(*gate)->stock.concurrency;
    (*gate)->stock.concurrency.limit = limit;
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
    (*gate)->batch = (*gate)->stock.throughput.batch = (*gate)->stock.full_batch.batch = batch;
    return WEIR_OK;
}

weir_status weir_gate_new_throughput(weir_gate **gate, uint32_t batch, weir_error *error)
{
    weir_status status = batch_gate_new(gate, "throughput", &throughput_gate_ops, batch, error);
    if (status == WEIR_OK) {
        (*gate)->self = &(*gate)->stock.throughput;
    }
    return status;
}

weir_status weir_gate_new_full_batch(weir_gate **gate, uint32_t batch, weir_error *error)
{
    weir_status status = batch_gate_new(gate, "full-batch", &full_batch_gate_ops, batch, error);
    if (status == WEIR_OK) {
        (*gate)->self = &(*gate)->stock.full_batch;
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
    static const weir_gate_ops ops = {sizeof ops, composite_request, composite_release,
                                      composite_fetched, NULL};
    weir_gate *gate = gate_new(id, &ops);
    if (!gate) {
        return NULL;
    }
    gate->self = &gate->chain;
    gate->chain.gates = calloc(count, sizeof(struct gate));
    gate->members = calloc(count, sizeof(struct member));
    if (!gate->chain.gates || !gate->members) {
        weir_gate_unref(gate);
        return NULL;
    }
    return gate;
}

static void member_woke(struct gate_listener *listener)
{
    wake_locked(CONTAINER_OF(listener, struct member, listener)->composite);
}

static void add_member(weir_gate *composite, weir_gate *gate)
{
    struct member *member = &composite->members[composite->member_count++];
    *member = (struct member){{.wake = member_woke}, weir_gate_ref(gate), composite};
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
        if (gates[i]->depth == MOST_DEPTH) {
            return error_set(error, WEIR_INVALID, "composites nest at most %d deep", MOST_DEPTH);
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
    weir_gate *made = composite_new(weir_mode_name(mode), MOST_MODE_GATES);
    if (!made) {
        return error_no_memory(error);
    }
    made->chain.count =
        mode_gates_init(&made->stock, made->chain.gates, mode, max_in_flight, batch);
    made->batch = batch;
    made->has_limit = true;
    *gate = made;
    return WEIR_OK;
}
