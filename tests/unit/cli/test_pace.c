/* The speed that the page and the progress line show. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "../../../cli/pace.c" /* NOLINT(bugprone-suspicious-include): it is not in the library */

/* Reads a count that leaps by `step` every `gap` seconds, and checks each speed after `from`. */
static void assert_steady(double step, double gap, double every, double cycle, double from)
{
    struct pace pace = {0};
    for (int i = 0; i * every < 400; i++) {
        double now = i * every * 1.003;
        pace_note(&pace, now, step * floor(now / gap), cycle);
        if (now >= from) {
            assert_true(fabs(pace_speed(&pace, cycle) * gap / step - 1) < 0.12);
        }
    }
}

static void twenty_a_minute_reads_so_at_every_look(void **state)
{
    (void)state;
    assert_steady(1, 3, 0.25, 0, 7);
    assert_steady(1, 3, 1, 0, 10);
}

static void so_do_a_quick_flow_and_a_quota(void **state)
{
    (void)state;
    assert_steady(10, 0.01, 0.25, 0, 1);
    assert_steady(100, 60, 1, 60, 122);
}

static void it_follows_a_change_and_falls_to_nothing_at_a_standstill(void **state)
{
    (void)state;
    struct pace pace = {0};
    assert_true(isnan(pace_speed(&pace, 0)));
    for (int second = 0; second <= 66; second++) {
        pace_note(&pace, second, second <= 60 ? second * 1000 : 59400 + second * 10, 0);
    }
    assert_true(fabs(pace_speed(&pace, 0) - 10) < 0.01);
    pace_note(&pace, 71, 60060, 0);
    assert_true(pace_speed(&pace, 0) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(twenty_a_minute_reads_so_at_every_look),
        cmocka_unit_test(so_do_a_quick_flow_and_a_quota),
        cmocka_unit_test(it_follows_a_change_and_falls_to_nothing_at_a_standstill),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
