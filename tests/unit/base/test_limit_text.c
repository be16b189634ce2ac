/* Limits as people write them. */
#include <setjmp.h>
#include <stdarg.h>

#include "base/buffer.h"
#include "flow/gcra.h"

#include <cmocka.h>

static void each_spelling_gives_its_rate_and_burst(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        double rate, burst;
        bool bytes;
    } cases[] = {
        {"50/s", 50, 2, false},
        {"3000/min", 50, 2, false},
        {"1/10s", 0.1, 1.002, false},
        {"0.1/s", 0.1, 1.002, false},
        {"0.29/s", 0.29, 1.0058, false},
        {"5/100ms", 50, 2, false},
        {"36/1.5h", 36 / 5400.0, 1 + 0.72 / 5400, false},
        {" 50 / Second  BURST 10\r\n", 50, 10, false},
        {"0/s", 0, 1, false},
        {"5MiB/s", 5242880, 104858.6, true},
        {"1.5 kB/s burst 2KiB", 1500, 2048, true},
        {"300MB/s", 3e8, 6000001, true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct limit limit;
        assert_int_equal(limit_parse(cases[i].text, &limit, NULL), WEIR_OK);
        struct gcra gcra = gcra_of(limit.parts[0].rate, 1);
        assert_true(__builtin_fabs(gcra_rate(&gcra) - cases[i].rate) <= cases[i].rate * 1e-12);
        assert_true(__builtin_fabs(gcra_burst(&gcra) / cases[i].burst - 1) <= 1e-12);
        assert_int_equal(limit.facts.bytes, cases[i].bytes);
        assert_false(limit.facts.tagged || limit.facts.unlimited);
    }
}

static void tags_keep_their_order_and_may_be_unlimited(void **state)
{
    (void)state;
    struct limit limit;
    assert_int_equal(limit_parse("write = 5/s burst 2,Read=unlimited,", &limit, NULL), WEIR_OK);
    assert_int_equal(limit.count, 2);
    assert_true(bytes_is(limit.parts[0].tag, "write") && bytes_is(limit.parts[1].tag, "Read"));
    assert_true(limit.facts.tagged && !limit.facts.unlimited);
    assert_true(rate_is_unlimited(limit.parts[1].rate));
    assert_int_equal(limit_check("Unlimited", &limit.facts, NULL), WEIR_OK);
    assert_true(limit.facts.unlimited && !limit.facts.tagged);
}

static void a_wrong_limit_is_told_what_it_needs(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"50", "\"50\" needs a period, such as 50/s"},
        {"", "needs a count and a period"},
        {NULL, "a limit is needed"},
        {"-1/s", "needs a count and a period"},
        {"1,000/s", "needs a count and a period"},
        {"5k/s", "needs a count and a period"},
        {"5/", "needs a period after"},
        {"5/0s", "needs a period after"},
        {"5/fortnight", "needs a period after"},
        {"5/s 10", "can only end in a burst"},
        {"5/s burst", "can only end in a burst"},
        {"5/s, 6/s", "can only end in a burst"},
        {"5/s burst 0", "a burst of at least 1"},
        {"99999999999999999999/s", "too large or too small"},
        {"0.00000000000000000001/s", "too large or too small"},
        {"a=1/s, 2/s", "needs a tag before each rate"},
        {"=1/s", "needs a tag before each rate"},
        {"a=1/s, a=2/s", "\"a\" has two rates"},
        {"\xff=1/s", "must be UTF-8"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        weir_error error;
        assert_int_equal(limit_check(cases[i][0], NULL, &error), WEIR_INVALID);
        if (!strstr(error.message, cases[i][1])) {
            fail_msg("%s: %s", cases[i][0], error.message);
        }
    }
}

static void a_limit_has_at_most_64_tags(void **state)
{
    (void)state;
    struct buffer text = {0};
    for (int i = 0; i <= LIMIT_MAX_TAGS; i++) {
        buffer_format(&text, "t%d=1/s,", i);
        assert_int_equal(limit_check(text.data, NULL, NULL),
                         i < LIMIT_MAX_TAGS ? WEIR_OK : WEIR_INVALID);
    }
    buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_spelling_gives_its_rate_and_burst),
        cmocka_unit_test(tags_keep_their_order_and_may_be_unlimited),
        cmocka_unit_test(a_wrong_limit_is_told_what_it_needs),
        cmocka_unit_test(a_limit_has_at_most_64_tags),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
