/* A quota's log against an exact one, and its record as text. */
#include <setjmp.h>
#include <stdarg.h>

#include "base/random.h"
#include "flow/quota_record.h"

#include <cmocka.h>

#define EPOCH WEIR_SECONDS(1000)

static void no_span_gets_more_than_the_count_and_no_credit_is_much_late(void **state)
{
    (void)state;
    enum { STEPS = 600 };
    for (uint64_t seed = 0; seed < 20; seed++) {
        uint64_t random = seed;
        struct rate quota = {.count = 1 + random_below(&random, 2000),
                             .period =
                                 1000 + (weir_duration)random_below(&random, 1ULL << 2 * seed)};
        weir_duration late = quota_expiry(quota.period, 0) + quota_resolution(quota.period);
        struct quota_log log = {0};
        struct quota_use uses[STEPS];
        weir_time now = EPOCH;
        for (int i = 0; i < STEPS; i++) {
            uint64_t cost = 1 + random_below(&random, MIN(quota.count, 20));
            now += (weir_duration)random_below(&random, (uint64_t)quota.period / 200);
            quota_expire(&log, quota.period, now);
            weir_time asked = now;
            now = quota_due(&log, quota, cost, now);
            quota_add(&log, quota.period, uses[i] = (struct quota_use){now, cost});
            uint64_t within = 0;
            uint64_t nearly_within = 0;
            for (int j = 0; j <= i; j++) {
                within += now - uses[j].at <= quota.period ? uses[j].credits : 0;
                nearly_within += now - uses[j].at <= late ? uses[j].credits : 0;
            }
            assert_true(within <= quota.count);
            assert_true(now == asked || nearly_within > quota.count);
            if (random_below(&random, 4) == 0) {
                struct quota_use *use = &uses[random_below(&random, (uint64_t)i + 1)];
                quota_settle(&log, quota.period, use->at, -(int64_t)(use->credits / 2), now);
                use->credits -= use->credits / 2;
            }
        }
        quota_free(&log);
    }
}

static void a_million_uses_take_a_few_hundred_entries(void **state)
{
    (void)state;
    struct quota_log log = {0};
    weir_duration month = WEIR_SECONDS(30 * 86400);
    for (weir_time now = EPOCH; now < EPOCH + 2 * month; now += 2 * month / 1000000) {
        quota_expire(&log, month, now);
        quota_add(&log, month, (struct quota_use){now, 1000000});
    }
    assert_in_range(log.count, 256, 258);
    assert_in_range(log.total / 1000000, 500000, 502000);
    quota_free(&log);
}

static void a_record_comes_back_from_its_text_and_damage_is_noticed(void **state)
{
    (void)state;
    static const char text[] = "100 7 5 9 3 1000000 4 250 6";
    struct quota_record record;
    struct buffer out = {0};
    assert_true(quota_record_read(&record, text));
    assert_true(record.log.total == 10 && record.log.uses[1].at == WEIR_SECONDS(1) + 250000);
    quota_record_write(&record, &out);
    assert_string_equal(out.data, text);
    buffer_free(&out);
    static const char *const damaged[] = {"",
                                          "100 0 0 0",
                                          "100 0 0 0 0 5",
                                          "100 0 0 0 0 5 x",
                                          "-1 0 0 0 0",
                                          "100 0 0 0 0 9223372036854776 1"};
    for (size_t i = 0; i < COUNT_OF(damaged); i++) {
        quota_free(&record.log);
        assert_false(quota_record_read(&record, damaged[i]));
    }
    quota_free(&record.log);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_span_gets_more_than_the_count_and_no_credit_is_much_late),
        cmocka_unit_test(a_million_uses_take_a_few_hundred_entries),
        cmocka_unit_test(a_record_comes_back_from_its_text_and_damage_is_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
