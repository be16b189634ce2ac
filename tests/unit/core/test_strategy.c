/* What each progress strategy answers at its six hooks. The simulator has them in the engine. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "core/tracker/position/strategy.h"

#define AT(place) (&(struct position){.at = (place)})

static struct strategy claimed_at(const struct strategy_ops *ops, int64_t at)
{
    struct strategy strategy = {.ops = ops, .stored.at = at, .maker.claim_generation = 9};
    ops->segment_claimed(&strategy);
    return strategy;
}

static void batch_stores_whatever_is_consumed_and_never_has_pending_work(void **state)
{
    (void)state;
    struct strategy strategy = claimed_at(&batch_strategy, 10);
    struct delivery delivery = {0};
    strategy.ops->contribute_batch_resources(&strategy, &delivery, AT(20));
    assert_int_equal(delivery.checkpoint.claim_generation, 0);
    assert_int_equal(strategy.ops->batch_commit(&strategy, AT(20)).at, 20);
    assert_false(strategy.ops->has_pending_work(&strategy, AT(500)));
    strategy.ops->abort(&strategy);
    assert_int_equal(strategy.ops->segment_released(&strategy, AT(500)).at, 500);
}

static void manual_stores_checkpoints_and_what_was_ignored_after_the_last(void **state)
{
    (void)state;
    struct strategy strategy = claimed_at(&manual_strategy, 10);
    struct delivery delivery = {0};
    assert_int_equal(strategy.ops->batch_commit(&strategy, AT(15)).at, 15);

    strategy.ops->contribute_batch_resources(&strategy, &delivery, AT(20));
    assert_int_equal(delivery.checkpoint.end.at, 20);
    assert_int_equal(delivery.checkpoint.claim_generation, 9);
    assert_int_equal(strategy.ops->batch_commit(&strategy, AT(20)).at, 10);
    assert_false(strategy.ops->has_pending_work(&strategy, AT(20)));

    strategy.ops->contribute_batch_resources(&strategy, &delivery, AT(30));
    strategy.checkpoint.at = 20;
    assert_true(strategy.ops->has_pending_work(&strategy, AT(30)));
    strategy.ops->abort(&strategy);
    assert_int_equal(strategy.ops->segment_released(&strategy, AT(30)).at, 20);

    strategy.checkpoint.at = 30;
    assert_int_equal(strategy.ops->batch_commit(&strategy, AT(99)).at, 99);
}

static void a_checkpoint_of_a_batch_that_failed_stores_none_of_it(void **state)
{
    (void)state;
    struct strategy strategy = claimed_at(&manual_strategy, 10);
    struct delivery delivery = {0};
    strategy.ops->contribute_batch_resources(&strategy, &delivery, AT(20));
    strategy.checkpoint.at = 20;
    assert_false(strategy.ops->has_pending_work(&strategy, AT(10)));
    assert_int_equal(strategy.ops->segment_released(&strategy, AT(10)).at, 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(batch_stores_whatever_is_consumed_and_never_has_pending_work),
        cmocka_unit_test(manual_stores_checkpoints_and_what_was_ignored_after_the_last),
        cmocka_unit_test(a_checkpoint_of_a_batch_that_failed_stores_none_of_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
