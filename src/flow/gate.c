#include "flow/gate.h"

/* Stops at zero. */
static uint32_t minus(uint32_t from, uint32_t amount)
{
    return from - MIN(from, amount);
}

uint32_t chain_request(struct chain *chain, uint32_t amount, weir_time now, weir_time *retry_at)
{
    size_t asked = 0;
    chain->tightest = NULL;
    for (; asked < chain->count && amount > 0; asked++) {
        struct gate *gate = &chain->gates[asked];
        weir_time again = NEVER;
        gate->granted = gate->ops->request(gate->self, amount, now, &again);
        if (gate->granted < amount) {
            amount = gate->granted;
            chain->tightest = gate->id;
            *retry_at = MIN(*retry_at, again);
        }
    }
    for (size_t i = 0; i < asked; i++) {
        struct gate *gate = &chain->gates[i];
        if (gate->granted > amount) {
            gate->ops->release(gate->self, gate->granted - amount, WEIR_LIMITED);
        }
    }
    return amount;
}

void chain_fetched(struct chain *chain, uint32_t count)
{
    for (size_t i = 0; i < chain->count; i++) {
        struct gate *gate = &chain->gates[i];
        if (gate->ops->fetched) {
            gate->ops->fetched(gate->self, count);
        }
    }
}

void chain_release(struct chain *chain, uint32_t amount, weir_release_reason reason)
{
    for (size_t i = 0; i < chain->count; i++) {
        chain->gates[i].ops->release(chain->gates[i].self, amount, reason);
    }
}

/* NOLINTBEGIN(readability-non-const-parameter): the ops fix the type of retry_at */

static uint32_t concurrency_request(void *self, uint32_t amount, weir_time now, weir_time *retry_at)
{
    struct concurrency_gate *gate = self;
    (void)now, (void)retry_at;
    uint32_t granted = MIN(amount, minus(gate->limit, gate->taken));
    gate->taken += granted;
    return granted;
}

static void concurrency_release(void *self, uint32_t amount, weir_release_reason reason)
{
    struct concurrency_gate *gate = self;
    (void)reason;
    gate->taken = minus(gate->taken, amount);
}

static uint32_t max_polls(const struct throughput_gate *gate)
{
    if (gate->fixed) {
        return (uint32_t)(((uint64_t)gate->fixed->limit + gate->batch - 1) / gate->batch);
    }
    return gate->high ? UINT32_MAX : 1;
}

static uint32_t throughput_request(void *self, uint32_t amount, weir_time now, weir_time *retry_at)
{
    struct throughput_gate *gate = self;
    (void)now, (void)retry_at;
    uint32_t granted = gate->polls < max_polls(gate) ? MIN(amount, gate->batch) : 0;
    granted = MIN(granted, UINT32_MAX - gate->asked);
    if (granted > 0) {
        gate->polls++;
    }
    gate->asked += granted;
    gate->newest = granted;
    return granted;
}

/* An open poll has at least one permit, so `polls` and `asked` are zero together. If a user has
 * left out a call they disagree; trusting the zero keeps the gate from refusing for ever. */
static void reconcile(struct throughput_gate *gate)
{
    if (gate->polls == 0 || gate->asked == 0) {
        gate->polls = 0;
        gate->asked = 0;
    }
}

static void throughput_fetched(void *self, uint32_t count)
{
    struct throughput_gate *gate = self;
    gate->in_flight += MIN(count, UINT32_MAX - gate->in_flight);
    gate->asked = minus(gate->asked, count);
    if (count > 0) {
        gate->high = true;
    }
    reconcile(gate);
}

static void throughput_release(void *self, uint32_t amount, weir_release_reason reason)
{
    struct throughput_gate *gate = self;
    if (reason == WEIR_PROCESSED) {
        uint32_t never_reported = minus(amount, gate->in_flight);
        gate->asked = minus(gate->asked, never_reported);
        gate->in_flight = minus(gate->in_flight, amount);
    } else if (reason == WEIR_LIMITED) {
        if (gate->newest > 0 && amount >= gate->newest) {
            gate->polls = minus(gate->polls, 1); /* the last grant came back whole */
        }
        gate->newest = minus(gate->newest, amount);
        gate->asked = minus(gate->asked, amount);
    } else {
        gate->polls = minus(gate->polls, 1);
        gate->asked = minus(gate->asked, amount);
    }
    if (reason == WEIR_PARTIAL_FETCH) {
        gate->high = true;
    } else if (reason == WEIR_NONE_FETCHED && gate->in_flight == 0) {
        gate->high = false;
    }
    reconcile(gate);
}

static uint32_t full_batch_request(void *self, uint32_t amount, weir_time now, weir_time *retry_at)
{
    const struct full_batch_gate *gate = self;
    (void)now, (void)retry_at;
    return amount == gate->batch ? amount : 0;
}

/* NOLINTEND(readability-non-const-parameter) */

static void full_batch_release(void *self, uint32_t amount, weir_release_reason reason)
{
    (void)self, (void)amount, (void)reason;
}

const weir_gate_ops concurrency_gate_ops = {
    .size = sizeof(weir_gate_ops),
    .request = concurrency_request,
    .release = concurrency_release,
};

const weir_gate_ops throughput_gate_ops = {
    .size = sizeof(weir_gate_ops),
    .request = throughput_request,
    .release = throughput_release,
    .fetched = throughput_fetched,
};

const weir_gate_ops full_batch_gate_ops = {
    .size = sizeof(weir_gate_ops),
    .request = full_batch_request,
    .release = full_batch_release,
};

size_t mode_gates_init(struct mode_gates *state, struct gate gates[MAX_MODE_GATES], weir_mode mode,
                       uint32_t max_in_flight, uint32_t batch)
{
    *state = (struct mode_gates){
        .concurrency = {.limit = max_in_flight},
        .throughput = {.batch = batch},
        .full_batch = {.batch = batch},
    };
    if (mode == WEIR_MODE_FIXED_HIGH_THROUGHPUT) {
        state->throughput.fixed = &state->concurrency;
    }
    gates[0] = (struct gate){
        .ops = &concurrency_gate_ops, .self = &state->concurrency, .id = "concurrency"};
    gates[1] =
        (struct gate){.ops = &throughput_gate_ops, .self = &state->throughput, .id = "throughput"};
    if (mode != WEIR_MODE_ALWAYS_POLL_MAX_MESSAGES) {
        return 2;
    }
    gates[2] =
        (struct gate){.ops = &full_batch_gate_ops, .self = &state->full_batch, .id = "full-batch"};
    return 3;
}
