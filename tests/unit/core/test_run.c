/* The time, the first error, and backing off from a source or a store. */
#include "fixture.h"

static void the_next_turn_is_at_the_earliest_time_that_has_not_come(void **state)
{
    (void)state;
    fixture_open(SHAPE_QUEUE, ORDER_NONE);
    struct run *run = &fixture.run;
    assert_true(run_due(run, run->now));
    assert_false(run_due(run, run->now + 9));
    assert_false(run_due(run, run->now + 5));
    assert_false(run_due(run, run->now + 7));
    assert_int_equal(run->next_turn, run->now + 5);
}

static void the_first_error_ends_the_run_and_a_deadline_only_comes_nearer(void **state)
{
    (void)state;
    fixture_open(SHAPE_QUEUE, ORDER_NONE);
    struct run *run = &fixture.run;
    run_fail(run, &(weir_error){WEIR_DENIED, "first"});
    run_fail_no_memory(run);
    assert_string_equal(run->result.message, "first");
    assert_int_equal(run->deadline, run->now + WEIR_SECONDS(20));
    run_stop_by(run, run->now + WEIR_SECONDS(30));
    assert_int_equal(run->deadline, run->now + WEIR_SECONDS(20));
    run_stop_by(run, run->now);
    assert_int_equal(run->deadline, run->now);
}

static void calls_that_fail_together_lengthen_the_back_off_once(void **state)
{
    (void)state;
    fixture_open(SHAPE_QUEUE, ORDER_NONE);
    struct backoff_state *backoff = &fixture.store_backoff;
    struct job job = {.outcome = OUTCOME_AGAIN, .error = {WEIR_IO, "down"}};
    for (int i = 0; i < 5; i++) {
        backoff_note_job(&fixture.run, backoff, &job);
    }
    assert_in_range(backoff->retry_at - fixture.run.now, WEIR_MILLIS(100), WEIR_MILLIS(125));
    pass_time(WEIR_MILLIS(125));
    backoff_note_job(&fixture.run, backoff, &job);
    assert_in_range(backoff->retry_at - fixture.run.now, WEIR_MILLIS(200), WEIR_MILLIS(250));
    job.outcome = OUTCOME_DONE;
    backoff_note_job(&fixture.run, backoff, &job);
    assert_false(backoff_is_failing(backoff));
    assert_false(run_stopping(&fixture.run));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(the_next_turn_is_at_the_earliest_time_that_has_not_come),
        FIXTURE_TEST(the_first_error_ends_the_run_and_a_deadline_only_comes_nearer),
        FIXTURE_TEST(calls_that_fail_together_lengthen_the_back_off_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
