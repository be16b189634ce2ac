/* Limits as people write them. */
#include <setjmp.h>
#include <stdarg.h>

#include "base/buffer.h"
#include "flow/gcra.h"

#include <cmocka.h>

static struct limit_set *set;

static const struct limit *parse(const char *text)
{
    limit_set_unref(set);
    assert_int_equal(limit_set_parse(text, &set, NULL), WEIR_OK);
    return set->tags->items;
}

static int clean_up(void **state)
{
    (void)state;
    limit_set_unref(set);
    return 0;
}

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
        const struct limit *limit = parse(cases[i].text);
        struct gcra gcra = gcra_of(limit->rate, 1);
        assert_true(__builtin_fabs(gcra_rate(&gcra) - cases[i].rate) <= cases[i].rate * 1e-12);
        assert_true(__builtin_fabs(gcra_burst(&gcra) / cases[i].burst - 1) <= 1e-12);
        assert_int_equal(limit->cost.kind == COST_BYTES, cases[i].bytes);
        assert_false(set->tagged || set->unlimited || *limit->name);
    }
}

static void tags_keep_their_order_and_may_be_unlimited(void **state)
{
    (void)state;
    parse("write = 5/s burst 2,Read=unlimited,");
    assert_int_equal(set->tag_count, 2);
    assert_string_equal(set->tags[0].tag, "write");
    assert_string_equal(set->tags[1].tag, "Read");
    assert_true(set->tagged && !set->unlimited);
    assert_true(rate_is_unlimited(set->tags[1].items->rate));
    parse("Unlimited");
    assert_true(set->unlimited && !set->tagged);
    assert_int_equal(parse("small=100/s, large=5MB/s")->cost.kind, COST_BYTES);
}

static void joined_limits_each_have_their_own_kind_and_cost(void **state)
{
    (void)state;
    const struct limit *limits =
        parse("a=500/min AND 200000/min cost result:/usage/total burst 9000 and 1.5GB/d Quota and "
              "9/s cost request and 7/s cost attr:n, b and c=1/s cost 5");
    static const enum cost_kind kinds[] = {COST_FIXED, COST_RESULT, COST_BYTES, COST_REQUEST,
                                           COST_STATED};
    assert_int_equal(set->tags[0].count, COUNT_OF(kinds));
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        assert_int_equal(limits[i].cost.kind, kinds[i]);
        assert_int_equal(limits[i].rate.quota, i == 2);
        assert_int_equal(limits[i].has_own_cost, i != 0 && i != 2);
    }
    assert_string_equal(limits[1].text, "200000/min cost result:/usage/total burst 9000");
    assert_string_equal(limits[1].cost.selector.name, "/usage/total");
    assert_true(limits[1].rate.burst == 9000 && limits[2].rate.count == 1500000000);
    assert_string_equal(set->tags[1].tag, "b and c");
    assert_int_equal(set->tags[1].items->cost.fixed, 5);
}

/* Stores keep these names. */
static void a_limits_name_does_not_depend_on_its_count_or_its_place(void **state)
{
    (void)state;
    const struct limit *limits = parse(
        "1MB/s and 1000/min and 9/s cost /n and 5/h quota and 100/s and 7/h quota cost bytes");
    static const char *const names[] = {
        ",3", ",2", ",cost /n", ",quota 3600000000000", "", ",quota 3600000000000,cost bytes"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_string_equal(limits[i].name, names[i]);
    }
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
        {"5/s 10", "can only go on with"},
        {"5/s burst", "can only go on with"},
        {"5/s, 6/s", "can only go on with"},
        {"5/s burst 0", "a burst of at least 1"},
        {"99999999999999999999/s", "too large or too small"},
        {"0.00000000000000000001/s", "too large or too small"},
        {"a=1/s, 2/s", "needs a tag before each rate"},
        {"=1/s", "needs a tag before each rate"},
        {"a=1/s, a=2/s", "\"a\" has two rates"},
        {"50 per second", "needs a count and a period"},
        {"5/s and", "needs a count and a period"},
        {"5/s and 300", "needs a period, such as 300/s"},
        {"5/s quota quota", "can only go on with"},
        {"5/s cost", "can only go on with"},
        {"5/s cost tokens", "or a selector"},
        {"5/s cost 0", "a whole number from 1"},
        {"5/s cost result:tokens", "needs a JSON Pointer"},
        {"5/s quota burst 2", "a quota with a burst"},
        {"0.5/h quota", "a whole count"},
        {"unlimited cost 2", "needs a count and a period"},
        {"1/s and 2/s and 3/s and 4/s and 5/s and 6/s and 7/s and 8/s and 9/s", "more than 8"},
        {"\xff=1/s", "must be UTF-8"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        weir_error error;
        assert_int_equal(limit_check(cases[i][0], &error), WEIR_INVALID);
        if (!strstr(error.message, cases[i][1]) || !strstr(error.message, "such as")) {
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
        assert_int_equal(limit_check(text.data, NULL), i < LIMIT_MAX_TAGS ? WEIR_OK : WEIR_INVALID);
    }
    buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_spelling_gives_its_rate_and_burst),
        cmocka_unit_test(tags_keep_their_order_and_may_be_unlimited),
        cmocka_unit_test(joined_limits_each_have_their_own_kind_and_cost),
        cmocka_unit_test(a_limits_name_does_not_depend_on_its_count_or_its_place),
        cmocka_unit_test(a_wrong_limit_is_told_what_it_needs),
        cmocka_unit_test(a_limit_has_at_most_64_tags),
    };
    return cmocka_run_group_tests(tests, NULL, clean_up);
}
