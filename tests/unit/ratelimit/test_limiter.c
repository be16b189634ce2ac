/* The public limiter, on a clock that the test controls: a wait moves the clock to its deadline.
 * Waiters on several threads are in test_limiter_threads.c. */
/* link: -Wl,--wrap=clock_gettime -Wl,--wrap=pthread_cond_clockwait */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"
#include "ratelimit/limiter.h"

#include <cmocka.h>

#define DAY WEIR_SECONDS(86400)

static weir_time now = DAY;
static weir_limiter *limiter;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                  clockid_t clock, const struct timespec *until);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = (struct timespec){now / WEIR_SECONDS(1), now % WEIR_SECONDS(1)};
    return 0;
}

int __wrap_pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                  clockid_t clock, const struct timespec *until)
{
    (void)condition, (void)mutex, (void)clock;
    weir_time deadline = WEIR_SECONDS(until->tv_sec) + until->tv_nsec;
    assert_true(deadline > now);
    now = deadline;
    return 1;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static int clean_up(void **state)
{
    (void)state;
    weir_limiter_unref(limiter);
    limiter = NULL;
    return 0;
}

static void limit_to(const char *text)
{
    clean_up(NULL);
    assert_int_equal(weir_limiter_new(&limiter, text, NULL), WEIR_OK);
}

static uint64_t acquire(uint64_t wanted, weir_duration timeout)
{
    uint64_t granted;
    weir_status status = weir_limiter_acquire(limiter, wanted, timeout, &granted, NULL);
    assert_int_equal(status, granted == wanted ? WEIR_OK : WEIR_TIMEOUT);
    return granted;
}

/* 0 if it passed. */
static weir_duration told_to_wait(uint64_t wanted)
{
    weir_duration wait;
    weir_status status = weir_limiter_try(limiter, wanted, &wait, NULL);
    assert_int_equal(status, wait == 0 ? WEIR_OK : WEIR_TIMEOUT);
    return wait;
}

static weir_duration time_to_acquire(uint64_t wanted)
{
    weir_time began = now;
    assert_int_equal(acquire(wanted, WEIR_FOREVER), wanted);
    return now - began;
}

static void a_request_far_over_the_burst_is_refused_or_gets_what_there_is(void **state)
{
    (void)state;
    limit_to("5/s burst 5");
    assert_int_equal(told_to_wait(5000), WEIR_FOREVER);
    assert_int_equal(acquire(5000, 0), 5);
    assert_int_equal(acquire(5000, WEIR_SECONDS(1)), 5);
    assert_int_equal(acquire(5000, WEIR_SECONDS(10)), 50);
    assert_int_equal(acquire(UINT64_MAX, WEIR_MILLIS(700)), 3);
}

static void idleness_saves_the_burst_and_no_more(void **state)
{
    (void)state;
    limit_to("1/s burst 3");
    static const weir_duration idles[] = {0, WEIR_SECONDS(3), DAY};
    for (size_t i = 0; i < COUNT_OF(idles); i++) {
        now += idles[i];
        for (int passes = 0; passes < 3; passes++) {
            assert_int_equal(told_to_wait(1), 0);
        }
        assert_int_equal(told_to_wait(1), WEIR_SECONDS(1));
    }
}

static void each_of_16_tasks_gets_its_share_of_10_a_second(void **state)
{
    (void)state;
    limit_to("10/s");
    assert_int_equal(weir_limiter_init(limiter, 16, NULL), WEIR_OK);
    assert_int_equal(acquire(1000, WEIR_SECONDS(16)), 11);

    limit_to("100/s burst 40");
    assert_int_equal(weir_limiter_init(limiter, 4, NULL), WEIR_OK);
    assert_int_equal(weir_limiter_init(limiter, 4, NULL), WEIR_OK);
    assert_int_equal(acquire(1000, WEIR_SECONDS(1)), 10 + 25);
    assert_int_equal(weir_limiter_init(limiter, 0, NULL), WEIR_INVALID);
}

static void a_large_request_waits_for_its_own_credits_and_leaves_no_debt(void **state)
{
    (void)state;
    limit_to("10/s burst 10");
    assert_int_equal(time_to_acquire(100), WEIR_SECONDS(9));
    assert_int_equal(time_to_acquire(1), WEIR_MILLIS(100));
    assert_int_equal(time_to_acquire(0), 0);
}

static void no_rate_is_rounded(void **state)
{
    (void)state;
    limit_to("300MB/s burst 1");
    assert_int_equal(time_to_acquire(3000000001), WEIR_SECONDS(10));
    limit_to("3/s burst 2");
    acquire(2, 0);
    weir_duration total = 0;
    for (int i = 0; i < 3000; i++) {
        total += time_to_acquire(1);
    }
    assert_int_equal(total, WEIR_SECONDS(1000));
    limit_to("1000000/365d");
    assert_int_equal(weir_limiter_init(limiter, 1000, NULL), WEIR_OK);
    assert_int_equal(acquire(UINT64_MAX, 10 * DAY), 1 + 27);
}

static void at_a_high_rate_each_credit_is_still_counted_and_a_change_is_at_once(void **state)
{
    (void)state;
    limit_to("1000000/s burst 100");
    for (int round = 0; round < 2; round++, now += DAY) {
        for (int i = 0; i < 100; i++) {
            assert_int_equal(acquire(1, 0), 1);
        }
        assert_int_equal(acquire(1, 0), 0);
        now += DAY;
        assert_int_equal(acquire(1, 0) + acquire(98, 0), 99);
    }
    assert_int_equal(acquire(1, 0), 1);
    weir_limiter_close(limiter);
    assert_int_equal(weir_limiter_acquire(limiter, 1, 0, NULL, NULL), WEIR_CLOSED);
}

static void zero_pauses_and_unlimited_grants_anything(void **state)
{
    (void)state;
    limit_to("0/s burst 5");
    assert_int_equal(acquire(1, DAY), 0);
    assert_int_equal(told_to_wait(1), WEIR_FOREVER);
    assert_int_equal(told_to_wait(0), 0);
    limit_to("unlimited");
    assert_int_equal(time_to_acquire(UINT64_MAX), 0);
    assert_int_equal(told_to_wait(UINT64_MAX), 0);
    assert_null(weir_limiter_tag(limiter, 0));
}

static void a_change_keeps_what_is_on_hand_and_adds_nothing(void **state)
{
    (void)state;
    limit_to("10/s burst 10");
    acquire(6, 0);
    assert_int_equal(weir_limiter_set(limiter, "1/min burst 100", NULL), WEIR_OK);
    assert_int_equal(acquire(100, 0), 4);
    now += DAY;
    assert_int_equal(weir_limiter_set(limiter, "unlimited", NULL), WEIR_OK);
    assert_int_equal(weir_limiter_set(limiter, "2/s burst 50", NULL), WEIR_OK);
    assert_int_equal(acquire(100, WEIR_SECONDS(1)), 1 + 2);
    now += DAY;
    assert_int_equal(weir_limiter_set(limiter, "2/s burst 3", NULL), WEIR_OK);
    assert_int_equal(acquire(100, 0), 3);

    assert_int_equal(weir_limiter_set(limiter, "fast", NULL), WEIR_INVALID);
    assert_int_equal(weir_limiter_set(limiter, "a=1/s", NULL), WEIR_INVALID);
    char text[6];
    assert_int_equal(weir_limiter_text(limiter, text, sizeof text), strlen("2/s burst 3"));
    assert_string_equal(text, "2/s b");
}

static void tags_are_charged_together_and_the_slower_sets_the_pace(void **state)
{
    (void)state;
    limit_to("red=1000/s burst 2, green=2000/s burst 2");
    assert_int_equal(weir_limiter_init(limiter, 2, NULL), WEIR_OK);
    weir_credit credits[] = {{"green", 2, 0}, {"red", 2, 0}};
    weir_time began = now;
    for (int i = 0; i < 50; i++) {
        assert_int_equal(weir_limiter_acquire_tagged(limiter, credits, 2, DAY, NULL), WEIR_OK);
        assert_true(credits[0].granted == 2 && credits[1].granted == 2);
    }
    assert_int_equal(now - began, WEIR_MILLIS(198));
}

static void on_a_time_out_each_tag_gives_what_it_has_and_a_try_nothing(void **state)
{
    (void)state;
    limit_to("read=100/s burst 20, write=5/s burst 2, admin=unlimited");
    weir_credit credits[] = {{"read", 20, 0}, {"write", 10, 0}, {"admin", 7, 0}};
    assert_int_equal(weir_limiter_acquire_tagged(limiter, credits, 3, WEIR_SECONDS(1), NULL),
                     WEIR_TIMEOUT);
    assert_true(credits[0].granted == 20 && credits[1].granted == 7 && credits[2].granted == 7);

    now += WEIR_MILLIS(200);
    credits[1].wanted = 2;
    weir_duration wait;
    assert_int_equal(weir_limiter_try_tagged(limiter, credits, 3, &wait, NULL), WEIR_TIMEOUT);
    assert_int_equal(wait, WEIR_MILLIS(200));
    assert_true(credits[0].granted == 0 && credits[1].granted == 0 && credits[2].granted == 0);
    assert_int_equal(weir_limiter_try_tagged(limiter, credits, 1, NULL, NULL), WEIR_OK);
}

static void a_wrong_tag_charges_nothing(void **state)
{
    (void)state;
    limit_to("write=1/h, read=1/h");
    assert_string_equal(weir_limiter_tag(limiter, 0), "write");
    assert_string_equal(weir_limiter_tag(limiter, 1), "read");
    assert_null(weir_limiter_tag(limiter, 2));
    weir_error error;
    weir_credit credits[] = {{"read", 1, 9}, {"delete", 1, 9}};
    assert_int_equal(weir_limiter_acquire_tagged(limiter, credits, 2, 0, &error), WEIR_INVALID);
    assert_string_equal(error.message, "the limit has no tag \"delete\"");
    assert_true(credits[0].granted == 0 && credits[1].granted == 0);
    credits[1].tag = "read";
    assert_int_equal(weir_limiter_acquire_tagged(limiter, credits, 2, 0, NULL), WEIR_INVALID);
    assert_int_equal(weir_limiter_acquire(limiter, 1, 0, NULL, NULL), WEIR_INVALID);
    credits[1].tag = "write";
    assert_int_equal(weir_limiter_acquire_tagged(limiter, credits, 2, 0, NULL), WEIR_OK);

    assert_int_equal(weir_limiter_set(limiter, "read=1/s", NULL), WEIR_INVALID);
    assert_int_equal(weir_limiter_set(limiter, "1/s", NULL), WEIR_INVALID);
    assert_int_equal(weir_limiter_set(limiter, "read=1/s, write=0/s", NULL), WEIR_OK);
    assert_int_equal(weir_limiter_acquire_tagged(limiter, credits, 2, DAY, NULL), WEIR_TIMEOUT);
    assert_true(credits[0].granted == 1 && credits[1].granted == 0);
    limit_to("1/s");
    assert_int_equal(weir_limiter_acquire_tagged(limiter, credits, 1, 0, NULL), WEIR_INVALID);
}

static void joined_limits_are_charged_together_and_a_fixed_cost_once_a_call(void **state)
{
    (void)state;
    limit_to("2/s burst 2 cost request and 1000/s burst 1000");
    assert_int_equal(time_to_acquire(900), 0);
    assert_int_equal(told_to_wait(200), WEIR_MILLIS(100));
    assert_int_equal(time_to_acquire(1), 0);
    assert_int_equal(told_to_wait(1), WEIR_MILLIS(500));
    assert_int_equal(acquire(5000, 0), 0);
    assert_int_equal(acquire(5000, WEIR_MILLIS(500)), 599);
    assert_int_equal(told_to_wait(1), WEIR_MILLIS(500));
}

static void a_quota_goes_at_once_and_comes_back_a_period_and_a_margin_later(void **state)
{
    (void)state;
    limit_to("100/10s quota");
    assert_int_equal(time_to_acquire(60), 0);
    now += WEIR_SECONDS(4);
    assert_int_equal(acquire(50, 0), 40);
    assert_int_equal(told_to_wait(60), WEIR_MILLIS(6200));
    assert_int_equal(time_to_acquire(61), WEIR_MILLIS(10200));
    assert_int_equal(told_to_wait(101), WEIR_FOREVER);
    assert_int_equal(weir_limiter_acquire(limiter, 101, WEIR_FOREVER, NULL, NULL), WEIR_INVALID);
    assert_int_equal(acquire(101, 0), 39);
}

static void tasks_that_outnumber_a_quota_take_turns_with_its_periods(void **state)
{
    (void)state;
    limit_to("2/10s quota");
    assert_int_equal(weir_limiter_init(limiter, 5, NULL), WEIR_OK);
    assert_int_equal(time_to_acquire(1), 0);
    assert_int_equal(time_to_acquire(1), WEIR_MILLIS(30600));
}

static struct rate_limit *open_rate_limit(void)
{
    struct rate_limit *rate_limit;
    assert_int_equal(rate_limit_open(&rate_limit, limiter, NULL, NULL), WEIR_OK);
    return rate_limit;
}

static bool take(struct rate_limit *rate_limit, uint64_t cost)
{
    weir_time retry_at = NEVER;
    rate_limit->ops->refresh(rate_limit, now);
    return rate_limit->ops->take(rate_limit, 0, &(struct charge){.costs = {cost}, .messages = 1},
                                 now, &retry_at);
}

static void a_large_request_is_served_in_its_turn_while_others_keep_asking(void **state)
{
    (void)state;
    limit_to("100/s burst 1");
    struct rate_limit *small = open_rate_limit();
    struct rate_limit *large = open_rate_limit();
    assert_true(take(small, 1));
    weir_time began = now;
    while (!take(large, 100)) {
        assert_false(take(small, 1));
        assert_int_equal(told_to_wait(1), began + WEIR_MILLIS(1020) - now);
        assert_int_equal(acquire(1, 0), 0);
        now += WEIR_MILLIS(5);
    }
    assert_int_equal(now - began, WEIR_SECONDS(1));
    now += WEIR_MILLIS(10);
    assert_false(take(large, 1));
    assert_true(take(small, 1));
    rate_limit_close(small);
    rate_limit_close(large);
}

static void what_gathered_for_one_who_leaves_is_nobodys_burst(void **state)
{
    (void)state;
    limit_to("10/s burst 2");
    struct rate_limit *rate_limit = open_rate_limit();
    assert_false(take(rate_limit, 100));
    now += WEIR_SECONDS(5);
    assert_false(take(rate_limit, 100));
    assert_true(take(rate_limit, 1));
    assert_int_equal(acquire(100, 0), 1);

    assert_false(take(rate_limit, 100));
    now += WEIR_SECONDS(5);
    rate_limit_close(rate_limit);
    assert_int_equal(acquire(100, 0), 2);
}

static void a_pause_stops_everyone_and_earns_nothing(void **state)
{
    (void)state;
    limit_to("10/s burst 10");
    struct rate_limit *rate_limit = open_rate_limit();
    assert_true(take(rate_limit, 9));
    assert_true(rate_limit->ops->afford(rate_limit, now, now + WEIR_SECONDS(2)) == 21.0 / 9);
    rate_limit->ops->pause(rate_limit, now, now + WEIR_SECONDS(5));
    rate_limit->ops->pause(rate_limit, now, now + WEIR_SECONDS(1));
    assert_true(rate_limit->ops->afford(rate_limit, now, now + WEIR_SECONDS(2)) == 0);
    assert_int_equal(told_to_wait(1), WEIR_SECONDS(5));
    assert_int_equal(acquire(10, WEIR_SECONDS(5)), 1);
    rate_limit_close(rate_limit);
}

static void one_unlimited_tag_does_not_make_a_consumer_unlimited(void **state)
{
    (void)state;
    limit_to("read=unlimited, write=5/s, sweep=2/s");
    struct rate_limit *rate_limit = open_rate_limit();
    assert_true(rate_limit->rate == 7);
    assert_int_equal(weir_limiter_set(limiter, "unlimited", NULL), WEIR_OK);
    assert_true(rate_limit->ops->refresh(rate_limit, now));
    assert_true(rate_limit->rate < 0);
    weir_limiter_close(limiter);
    assert_false(take(rate_limit, 1));
    rate_limit_close(rate_limit);
}

static uint64_t ask_somehow(struct rate_limit *rate_limit, uint64_t cost, weir_duration period,
                            uint64_t *random)
{
    switch (random_below(random, 6)) {
    case 0:
        return told_to_wait(cost) == 0 ? cost : 0;
    case 1:
        return acquire(cost, (weir_duration)random_below(random, (uint64_t)period));
    case 2:
        return take(rate_limit, cost) ? cost : 0;
    case 3:
        rate_limit->ops->leave(rate_limit, 0);
        return 0;
    default:
        return acquire(cost, 0);
    }
}

static void no_span_gets_more_than_the_burst_or_largest_cost_plus_its_rate(void **state)
{
    (void)state;
    enum { STEPS = 300 };
    for (uint64_t seed = 0; seed < 100; seed++) {
        uint64_t random = seed;
        int64_t rate = 1 + (int64_t)random_below(&random, 300);
        uint64_t burst = 1 + random_below(&random, 20);
        uint64_t largest = 1 + random_below(&random, 40);
        char text[40];
        weir_duration period = seed % 2 ? WEIR_SECONDS(3) : WEIR_MILLIS(3) / 10;
        snprintf(text, sizeof text, "%d/%lldns burst %d", (int)rate, (long long)period, (int)burst);
        limit_to(text);
        struct rate_limit *rate_limit = open_rate_limit();
        weir_time times[STEPS];
        uint64_t grants[STEPS];
        uint64_t total = 0;
        for (int i = 0; i < STEPS; i++) {
            now +=
                (weir_duration)random_below(&random, (uint64_t)period >> random_below(&random, 16));
            grants[i] =
                ask_somehow(rate_limit, 1 + random_below(&random, largest), period, &random);
            times[i] = now;
            total += grants[i];
            int64_t excess = -(int64_t)MAX(burst, largest);
            for (int first = i; first >= 0; first--) {
                excess += (int64_t)grants[first];
                if (excess * period > rate * (now - times[first])) {
                    fail_msg("seed %d passes the bound from step %d to %d", (int)seed, first, i);
                }
            }
        }
        assert_true(total > burst);
        rate_limit_close(rate_limit);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_request_far_over_the_burst_is_refused_or_gets_what_there_is,
                                  clean_up),
        cmocka_unit_test_teardown(idleness_saves_the_burst_and_no_more, clean_up),
        cmocka_unit_test_teardown(each_of_16_tasks_gets_its_share_of_10_a_second, clean_up),
        cmocka_unit_test_teardown(a_large_request_waits_for_its_own_credits_and_leaves_no_debt,
                                  clean_up),
        cmocka_unit_test_teardown(no_rate_is_rounded, clean_up),
        cmocka_unit_test_teardown(
            at_a_high_rate_each_credit_is_still_counted_and_a_change_is_at_once, clean_up),
        cmocka_unit_test_teardown(zero_pauses_and_unlimited_grants_anything, clean_up),
        cmocka_unit_test_teardown(a_change_keeps_what_is_on_hand_and_adds_nothing, clean_up),
        cmocka_unit_test_teardown(tags_are_charged_together_and_the_slower_sets_the_pace, clean_up),
        cmocka_unit_test_teardown(on_a_time_out_each_tag_gives_what_it_has_and_a_try_nothing,
                                  clean_up),
        cmocka_unit_test_teardown(joined_limits_are_charged_together_and_a_fixed_cost_once_a_call,
                                  clean_up),
        cmocka_unit_test_teardown(a_quota_goes_at_once_and_comes_back_a_period_and_a_margin_later,
                                  clean_up),
        cmocka_unit_test_teardown(tasks_that_outnumber_a_quota_take_turns_with_its_periods,
                                  clean_up),
        cmocka_unit_test_teardown(a_wrong_tag_charges_nothing, clean_up),
        cmocka_unit_test_teardown(a_large_request_is_served_in_its_turn_while_others_keep_asking,
                                  clean_up),
        cmocka_unit_test_teardown(what_gathered_for_one_who_leaves_is_nobodys_burst, clean_up),
        cmocka_unit_test_teardown(a_pause_stops_everyone_and_earns_nothing, clean_up),
        cmocka_unit_test_teardown(one_unlimited_tag_does_not_make_a_consumer_unlimited, clean_up),
        cmocka_unit_test_teardown(no_span_gets_more_than_the_burst_or_largest_cost_plus_its_rate,
                                  clean_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
