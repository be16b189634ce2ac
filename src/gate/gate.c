/* The public gates: the bare ones of flow/gate.h, with a lock, a clock and waiting.
 *
 * The state lock is taken before the wake lock, never after, and no user code runs under the wake
 * lock. That is what lets weir_gate_wake be called from anywhere. */
#include <assert.h>

#include "base/error.h"
#include "base/units.h"
#include "gate/gate_state.h"
#include "io/thread.h"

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
    assert(lock_depth > 0);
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

void gate_wake_composite(struct gate_listener *member)
{
    wake_locked(CONTAINER_OF(member, struct gate_member, listener)->composite);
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

/* NOLINTNEXTLINE(misc-no-recursion): to MAX_DEPTH */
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
    assert(lock_depth > 0);
    uint32_t granted = gate->ops.request(gate->self, amount, now, retry_at);
    gate->out += granted;
    return granted;
}

static void view_release(void *self, uint32_t amount, weir_release_reason reason)
{
    weir_gate *gate = self;
    assert(lock_depth > 0);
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
    static const weir_gate_ops ops = {
        .size = sizeof ops,
        .request = view_request,
        .release = view_release,
        .fetched = view_fetched,
    };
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
    uint32_t batch = gate->batch > 0 ? gate->batch : MAX(gate->builtin.concurrency.limit, 1);
    gates_unlock();
    return weir_gate_request(gate, batch, wait);
}

void weir_gate_fetched(weir_gate *gate, uint32_t count)
{
    gates_lock();
    view_fetched(gate, count);
    gates_unlock();
}

/* NOLINTNEXTLINE(misc-no-recursion): to MAX_DEPTH */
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

/* NOLINTNEXTLINE(misc-no-recursion): to MAX_DEPTH */
static uint64_t permits_out(const weir_gate *gate)
{
    uint64_t max = gate->out;
    for (size_t i = 0; i < gate->member_count; i++) {
        uint64_t out = permits_out(gate->members[i].gate);
        max = MAX(max, out);
    }
    return max;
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
    gate->builtin.concurrency.limit = limit;
    gates_unlock();
    weir_gate_wake(gate);
    return WEIR_OK;
}
