/* The limiter's waiters, on real threads. No test here depends on how long anything takes. */
#include <setjmp.h>
#include <stdarg.h>

#include "io/thread.h"
#include "ratelimit/limiter_state.h"

#include <cmocka.h>

struct caller {
    pthread_t thread;
    weir_limiter *limiter;
    weir_credit credits[2];
    size_t count;
    int times;
    weir_status status;
};

static void *acquire(void *argument)
{
    struct caller *waiter = argument;
    for (int i = 0; i < MAX(waiter->times, 1) && waiter->status == WEIR_OK; i++) {
        waiter->status = weir_limiter_acquire_tagged(waiter->limiter, waiter->credits,
                                                     waiter->count, WEIR_FOREVER, NULL);
    }
    return NULL;
}

static size_t queued(weir_limiter *limiter)
{
    pthread_mutex_lock(&limiter->lock);
    size_t count = limiter->tags[0].waiters.count;
    pthread_mutex_unlock(&limiter->lock);
    return count;
}

static void queue_up(struct caller *waiter, weir_limiter *limiter, uint64_t wanted)
{
    size_t before = queued(limiter);
    *waiter = (struct caller){.limiter = limiter, .credits = {{NULL, wanted, 0}}, .count = 1};
    assert_int_equal(thread_start(&waiter->thread, acquire, waiter, NULL), WEIR_OK);
    while (queued(limiter) == before) {
        sched_yield();
    }
}

static weir_status result_of(struct caller *waiter)
{
    pthread_join(waiter->thread, NULL);
    return waiter->status;
}

static void waiters_are_served_in_order_at_a_changed_rate_until_a_close_ends_all(void **state)
{
    (void)state;
    weir_limiter *limiter;
    assert_int_equal(weir_limiter_new(&limiter, "0/s", NULL), WEIR_OK);
    struct caller waiters[4];
    queue_up(&waiters[0], limiter, 100);
    queue_up(&waiters[1], limiter, 1);
    queue_up(&waiters[2], limiter, UINT64_MAX);
    queue_up(&waiters[3], limiter, 1);
    assert_int_equal(weir_limiter_set(limiter, "10000/s", NULL), WEIR_OK);
    assert_int_equal(result_of(&waiters[0]), WEIR_OK);
    assert_int_equal(result_of(&waiters[1]), WEIR_OK);
    assert_int_equal(weir_limiter_acquire(limiter, 1, WEIR_MILLIS(20), NULL, NULL), WEIR_TIMEOUT);

    weir_limiter_close(limiter);
    assert_int_equal(result_of(&waiters[2]), WEIR_CLOSED);
    assert_int_equal(result_of(&waiters[3]), WEIR_CLOSED);
    assert_int_equal(waiters[2].credits[0].granted, 0);
    assert_int_equal(weir_limiter_set(limiter, "unlimited", NULL), WEIR_OK);
    assert_int_equal(weir_limiter_acquire(limiter, 1, WEIR_FOREVER, NULL, NULL), WEIR_CLOSED);
    assert_int_equal(weir_limiter_try(limiter, 1, NULL, NULL), WEIR_CLOSED);
    weir_limiter_unref(limiter);
}

static void threads_that_want_tags_in_any_order_all_finish_and_no_sooner_than_allowed(void **state)
{
    (void)state;
    static const char *const pairs[][2] = {{"a", "b"}, {"b", "c"}, {"c", "a"}, {"b", "a"}};
    weir_limiter *limiter;
    weir_time began = clock_now();
    assert_int_equal(
        weir_limiter_new(&limiter, "a=20000/s burst 1, b=20000/s burst 5, c=unlimited", NULL),
        WEIR_OK);
    struct caller waiters[COUNT_OF(pairs)];
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        waiters[i] = (struct caller){.limiter = limiter,
                                     .credits = {{pairs[i][0], 4, 0}, {pairs[i][1], 4, 0}},
                                     .count = 2,
                                     .times = 100};
        assert_int_equal(thread_start(&waiters[i].thread, acquire, &waiters[i], NULL), WEIR_OK);
    }
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        assert_int_equal(result_of(&waiters[i]), WEIR_OK);
    }
    assert_true(clock_now() - began >= WEIR_SECONDS(3 * 400 - 1) / 20000);
    weir_limiter_unref(limiter);
}

static void *grab(void *argument)
{
    struct caller *waiter = argument;
    for (int i = 0; i < 20000; i++) {
        waiter->times += weir_limiter_acquire(waiter->limiter, 7, 0, NULL, NULL) == WEIR_OK;
    }
    return NULL;
}

static void threads_that_race_at_a_high_rate_get_no_more_than_it(void **state)
{
    (void)state;
    weir_limiter *limiter;
    weir_time began = clock_now();
    assert_int_equal(weir_limiter_new(&limiter, "200000/s burst 70000", NULL), WEIR_OK);
    struct caller waiters[3] = {{.limiter = limiter}, {.limiter = limiter}, {.limiter = limiter}};
    for (size_t i = 0; i < COUNT_OF(waiters); i++) {
        assert_int_equal(thread_start(&waiters[i].thread, grab, &waiters[i], NULL), WEIR_OK);
    }
    int granted = 0;
    for (size_t i = 0; i < COUNT_OF(waiters); i++) {
        result_of(&waiters[i]);
        granted += 7 * waiters[i].times;
    }
    assert_in_range(granted, 70000, 70000 + 200000 * to_seconds(clock_now() - began));
    weir_limiter_unref(limiter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(waiters_are_served_in_order_at_a_changed_rate_until_a_close_ends_all),
        cmocka_unit_test(threads_that_want_tags_in_any_order_all_finish_and_no_sooner_than_allowed),
        cmocka_unit_test(threads_that_race_at_a_high_rate_get_no_more_than_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
