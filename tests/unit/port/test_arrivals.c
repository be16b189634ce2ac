/* Dating the messages of a log that keeps no times. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "port/backlog.h"

static void what_was_there_at_first_has_no_time_and_what_follows_has(void **state)
{
    (void)state;
    struct arrivals arrivals = {0};
    assert_int_equal(arrivals_note(&arrivals, 0, 10, 1000), 0);
    assert_int_equal(arrivals_note(&arrivals, 5, 20, 2000), 0);
    assert_int_equal(arrivals_note(&arrivals, 10, 30, 3000), 2000);
    assert_int_equal(arrivals_note(&arrivals, 19, 30, 4000), 2000);
    assert_int_equal(arrivals_note(&arrivals, 20, 30, 5000), 3000);
    assert_int_equal(arrivals_note(&arrivals, 30, 30, 6000), 0);
    assert_int_equal(arrivals_note(&arrivals, 30, 31, 7000), 7000);
    assert_int_equal(arrivals_note(&arrivals, 30, 31, 8000), 7000);
}

static void a_log_that_shrinks_is_a_new_one(void **state)
{
    (void)state;
    struct arrivals arrivals = {0};
    arrivals_note(&arrivals, 10, 10, 1000);
    assert_int_equal(arrivals_note(&arrivals, 10, 20, 2000), 2000);
    assert_int_equal(arrivals_note(&arrivals, 0, 5, 3000), 0);
}

/* Message N comes at second N. The consumer stops for a day, and then gains on the log. */
static void a_long_backlog_is_dated_closely_and_never_too_old(void **state)
{
    (void)state;
    const int64_t day = 86400;
    struct arrivals arrivals = {0};
    arrivals_note(&arrivals, 0, 0, 0);
    for (int64_t now = 1, done = 0; done < now; now++) {
        int64_t seen_at = arrivals_note(&arrivals, done, now, now * 1000);
        assert_in_range(seen_at / 1000, done + 1, done + 1 + day / 10);
        done += now > day ? 3 : 0;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_was_there_at_first_has_no_time_and_what_follows_has),
        cmocka_unit_test(a_log_that_shrinks_is_a_new_one),
        cmocka_unit_test(a_long_backlog_is_dated_closely_and_never_too_old),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
