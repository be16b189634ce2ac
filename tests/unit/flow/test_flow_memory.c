/* Gates, limiters and key limits, with each allocation failing in turn. */
/* link: -Wl,--wrap=malloc -Wl,--wrap=calloc -Wl,--wrap=strdup */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "gate/gate.h"
#include "ratelimit/limiter.h"

#include <cmocka.h>

static int allocations_left = -1;

static bool fails(void)
{
    return allocations_left >= 0 && allocations_left-- == 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
char *__real_strdup(const char *text);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
char *__wrap_strdup(const char *text);

void *__wrap_malloc(size_t size)
{
    return fails() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return fails() ? NULL : __real_calloc(count, size);
}

char *__wrap_strdup(const char *text)
{
    return fails() ? NULL : __real_strdup(text);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void fail_each_in_turn(weir_status (*build)(void))
{
    for (int nth = 0;; nth++) {
        allocations_left = nth;
        weir_status status = build();
        bool failed = allocations_left < 0;
        allocations_left = -1;
        assert_int_equal(status, failed ? WEIR_NO_MEMORY : WEIR_OK);
        if (!failed) {
            assert_true(nth > 3);
            return;
        }
    }
}

static weir_status build_gates(void)
{
    weir_gate *gates[5] = {0};
    struct concurrency_gate mine = {.limit = 1};
    weir_status status = weir_gate_new(&gates[0], "mine", &concurrency_gate_ops, &mine, NULL);
    status = status ? status : weir_gate_new_concurrency(&gates[1], 5, NULL);
    status = status ? status : weir_gate_new_mode(&gates[2], WEIR_MODE_AUTO, 5, 5, NULL);
    status = status ? status : weir_gate_new_full_batch(&gates[3], 5, NULL);
    status = status ? status : weir_gate_new_composite(&gates[4], gates, 4, NULL);
    status = status ? status : weir_gate_set_id(gates[4], "all", NULL);
    for (size_t i = 0; i < COUNT_OF(gates); i++) {
        weir_gate_unref(gates[i]);
    }
    return status;
}

static weir_status build_limits(void)
{
    weir_limiter *limiter = NULL;
    struct rate_limit *rate_limit = NULL;
    weir_status status = weir_limiter_new(&limiter, "a=1/s, b=1/s", NULL);
    status = status ? status : rate_limit_open(&rate_limit, limiter, NULL, NULL);
    status = status ? status : weir_limiter_set(limiter, "a=2/s, b=2/s", NULL);
    if (rate_limit) {
        rate_limit->ops->refresh(rate_limit, 0);
        assert_true(rate_limit->rate == (status ? 2 : 4));
    }
    rate_limit_close(rate_limit);
    weir_limiter_unref(limiter);
    return status;
}

static void making_gates_or_limiters_fails_cleanly(void **state)
{
    (void)state;
    fail_each_in_turn(build_gates);
    fail_each_in_turn(build_limits);
}

static void a_key_that_cannot_be_remembered_waits(void **state)
{
    (void)state;
    struct key_rate_limit *rate_limit;
    assert_int_equal(
        key_rate_limit_open(&rate_limit, &(struct settings){.key_rate = "1/s"}, NULL, NULL),
        WEIR_OK);
    weir_time retry_at = NEVER;
    allocations_left = 0;
    struct charge charge = {.costs = {1}, .messages = 1};
    rate_limit->ops->refresh(rate_limit, 0);
    assert_false(rate_limit->ops->allows(rate_limit, bytes_of("a"), &charge, 0, &retry_at));
    assert_true(rate_limit->ops->allows(rate_limit, bytes_of("a"), &charge, retry_at, &retry_at));
    key_rate_limit_close(rate_limit);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(making_gates_or_limiters_fails_cleanly),
        cmocka_unit_test(a_key_that_cannot_be_remembered_waits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
