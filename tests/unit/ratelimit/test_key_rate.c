/* A limit for each key. */
#include <setjmp.h>
#include <stdarg.h>

#include "base/random.h"
#include "flow/key_buckets.h"
#include "ratelimit/limiter.h"

#include <cmocka.h>

static weir_time now = WEIR_SECONDS(1000);
static struct key_rate_limit *rate_limit;

static int clean_up(void **state)
{
    (void)state;
    key_rate_limit_close(rate_limit);
    rate_limit = NULL;
    return 0;
}

static void limit_to(const char *text)
{
    assert_int_equal(
        key_rate_limit_open(&rate_limit, &(struct settings){.key_rate = text}, NULL, NULL),
        WEIR_OK);
}

/* 0 if it passed. */
static weir_duration told_to_wait(const char *key, uint64_t cost)
{
    weir_time retry_at = NEVER;
    struct charge charge = {.costs = {cost, cost}, .messages = 1};
    rate_limit->ops->refresh(rate_limit, now);
    if (!rate_limit->ops->allows(rate_limit, bytes_of(key), &charge, now, &retry_at)) {
        return retry_at - now;
    }
    rate_limit->ops->take(rate_limit, bytes_of(key), &charge, now);
    return 0;
}

static bool is_limited(void)
{
    rate_limit->ops->refresh(rate_limit, now);
    return !rate_limit->limits->unlimited;
}

static int passes(const char *key)
{
    int count = 0;
    while (count < 1000 && told_to_wait(key, 1) == 0) {
        count++;
    }
    return count;
}

static void each_key_has_its_own_bucket(void **state)
{
    (void)state;
    limit_to("5/s burst 3");
    assert_int_equal(passes("a"), 3);
    assert_int_equal(told_to_wait("a", 1), WEIR_MILLIS(200));
    assert_int_equal(told_to_wait("a", 0), 0);
    assert_int_equal(passes("b"), 3);
    now += WEIR_MILLIS(400);
    assert_int_equal(passes("a"), 2);
}

static void a_cost_above_the_burst_passes_on_a_full_bucket_and_is_paid_off(void **state)
{
    (void)state;
    limit_to("10/s burst 2");
    assert_int_equal(told_to_wait("a", 9), 0);
    assert_int_equal(told_to_wait("a", 1), WEIR_MILLIS(800));
    assert_int_equal(told_to_wait("a", 9), WEIR_MILLIS(900));
}

static void a_pause_holds_one_key_through_a_change_and_earns_it_nothing(void **state)
{
    (void)state;
    limit_to("10/s burst 10");
    assert_int_equal(told_to_wait("a", 8), 0);
    rate_limit->ops->pause(rate_limit, bytes_of("a"), now, now + WEIR_SECONDS(30));
    assert_int_equal(passes("b"), 10);
    assert_int_equal(key_rate_limit_set(rate_limit, "1000/s burst 10", NULL), WEIR_OK);
    assert_int_equal(told_to_wait("a", 1), WEIR_SECONDS(1));
    now += WEIR_SECONDS(30);
    assert_int_equal(passes("a"), 2);
}

static void the_limit_can_be_set_changed_and_lifted_with_no_free_burst(void **state)
{
    (void)state;
    limit_to(NULL);
    assert_false(is_limited());
    assert_int_equal(key_rate_limit_set(rate_limit, "1/h burst 2", NULL), WEIR_OK);
    assert_true(is_limited());
    assert_int_equal(passes("a"), 2);
    assert_int_equal(key_rate_limit_set(rate_limit, "10/s burst 50", NULL), WEIR_OK);
    assert_int_equal(told_to_wait("a", 1), WEIR_MILLIS(100));
    assert_int_equal(key_rate_limit_set(rate_limit, "0/s", NULL), WEIR_OK);
    assert_int_equal(told_to_wait("new", 1), WEIR_SECONDS(1));
    assert_int_equal(key_rate_limit_set(rate_limit, "a=1/s", NULL), WEIR_INVALID);
    assert_int_equal(key_rate_limit_set(rate_limit, NULL, NULL), WEIR_OK);
    assert_false(is_limited());
    assert_int_equal(passes("a"), 1000);
}

static bool take(struct key_buckets *keys, uint64_t hash)
{
    weir_time retry_at = NEVER;
    bool allowed = key_buckets_allow(keys, hash, 1, now, &retry_at);
    if (allowed) {
        key_buckets_take(keys, hash, 1, now);
    }
    assert_true(allowed || (retry_at > now && retry_at != NEVER));
    return allowed;
}

static void a_million_keys_leave_memory_flat_and_a_throttled_key_throttled(void **state)
{
    (void)state;
    struct key_buckets keys = {.gcra = gcra_of((struct rate){5, WEIR_SECONDS(1), 5, false}, 1)};
    uint64_t random = 1;
    int throttled_passes = 0;
    for (int i = 0; i < 1000000; i++, now += WEIR_MILLIS(1) / 10) {
        assert_true(take(&keys, random_next(&random)));
        throttled_passes += take(&keys, 0);
        assert_true(keys.capacity <= 8192);
    }
    assert_int_equal(throttled_passes, 5 + 5 * 100 - 1);
    key_buckets_free(&keys);
}

static void when_too_many_keys_are_throttled_a_new_one_waits_and_none_is_forgotten(void **state)
{
    (void)state;
    struct key_buckets keys = {.gcra = gcra_of((struct rate){1, WEIR_SECONDS(60), 1, false}, 1)};
    for (uint64_t hash = 1; hash <= MAX_KEY_BUCKETS; hash++) {
        assert_true(take(&keys, hash));
    }
    now += WEIR_SECONDS(59);
    assert_false(take(&keys, UINT64_MAX));
    assert_false(take(&keys, 1));
    now += WEIR_SECONDS(1);
    assert_true(take(&keys, UINT64_MAX));
    assert_int_equal(keys.count, 1);
    key_buckets_free(&keys);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(each_key_has_its_own_bucket, clean_up),
        cmocka_unit_test_teardown(a_cost_above_the_burst_passes_on_a_full_bucket_and_is_paid_off,
                                  clean_up),
        cmocka_unit_test_teardown(a_pause_holds_one_key_through_a_change_and_earns_it_nothing,
                                  clean_up),
        cmocka_unit_test_teardown(the_limit_can_be_set_changed_and_lifted_with_no_free_burst,
                                  clean_up),
        cmocka_unit_test_teardown(a_million_keys_leave_memory_flat_and_a_throttled_key_throttled,
                                  clean_up),
        cmocka_unit_test_teardown(
            when_too_many_keys_are_throttled_a_new_one_waits_and_none_is_forgotten, clean_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
