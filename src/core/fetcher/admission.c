#include "core/fetcher/admission.h"

#include <assert.h>
#include <stdlib.h>

bool admission_init(struct admission *admission, struct admission_config config)
{
    *admission = (struct admission){.config = config};
    size_t count = config.gate_count;
    struct gate *gates = calloc(count + MAX_MODE_GATES, sizeof *gates);
    if (!gates) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        gates[i] = config.gates[i];
    }
    size_t mode_count = mode_gates_init(&admission->mode, gates + count, config.mode, 1, 1);
    admission->chain.gates = gates;
    admission->chain.count = count + (config.only_limit ? 1 : mode_count);
    return true;
}

void admission_free(struct admission *admission)
{
    free(admission->chain.gates);
}

static void lock(const struct admission *admission)
{
    if (admission->config.lock) {
        admission->config.lock();
    }
}

static void unlock(const struct admission *admission)
{
    if (admission->config.unlock) {
        admission->config.unlock();
    }
}

void admission_wake(struct admission *admission)
{
    admission->asleep_until = 0;
}

uint32_t admission_resize(struct admission *admission, uint32_t limit, uint32_t fetch_size)
{
    struct mode_gates *mode = &admission->mode;
    if (limit > mode->concurrency.limit) {
        admission_wake(admission);
    }
    mode->concurrency.limit = limit;
    mode->throughput.batch = fetch_size;
    mode->full_batch.batch = fetch_size;
    return limit - MIN(limit, mode->concurrency.taken);
}

uint32_t admission_request(struct admission *admission, struct run *run, uint32_t amount)
{
    if (!run_due(run, admission->asleep_until)) {
        return 0;
    }
    weir_time retry_at = NEVER;
    lock(admission);
    uint32_t granted = chain_request(&admission->chain, amount, run->now, &retry_at);
    unlock(admission);
    if (granted == 0) {
        retry_at = MIN(retry_at, time_after(run->now, admission->config.max_wait));
        admission->asleep_until = MAX(retry_at, run->now + WEIR_MILLIS(1));
        run_due(run, admission->asleep_until);
    }
    return granted;
}

const char *admission_refused_by(const struct admission *admission)
{
    for (size_t i = 0; i < admission->config.gate_count; i++) {
        if (admission->chain.tightest == admission->config.gates[i].id) {
            return admission->chain.tightest;
        }
    }
    return NULL;
}

void admission_fetched(struct admission *admission, uint32_t count)
{
    lock(admission);
    chain_fetched(&admission->chain, count);
    unlock(admission);
}

void admission_release(struct admission *admission, uint32_t amount, weir_release_reason reason)
{
    assert(amount <= admission_permits_out(admission));
    lock(admission);
    chain_release(&admission->chain, amount, reason);
    unlock(admission);
    admission_wake(admission);
}
