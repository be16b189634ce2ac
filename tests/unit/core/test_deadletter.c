/* Writing dead letters, and blocking their keys. */
#include "core/deadletter/deadletter.h"
#include "core/tracker/lease/lease.h"
#include "fixture.h"

static struct deadletter *open_deadletter(void)
{
    struct tracker_context context = fixture_open(SHAPE_QUEUE, ORDER_KEY);
    fixture_use(lease_tracker_new(context, (struct lease_config){.backoff = &one_second}));
    return deadletter_new(
        context, (struct deadletter_config){.policy = DEAD_LETTER_STORE, .keeps_order = true});
}

static struct store_write *next_write(struct deadletter *deadletter)
{
    deadletter_turn(deadletter);
    deadletter_segment_turn(deadletter, fixture.segment);
    return NEXT_JOB(struct store_write);
}

static void a_message_is_acknowledged_only_once_its_dead_letter_is_stored(void **state)
{
    (void)state;
    struct deadletter *deadletter = open_deadletter();
    struct entry *entry = start_entry("a");
    deadletter_give_up(deadletter, entry);
    finish(&next_write(deadletter)->job, OUTCOME_AGAIN);
    assert_int_equal(entry->stage, STAGE_ACTIVE);
    pass_time(WEIR_SECONDS(1));
    finish(&next_write(deadletter)->job, OUTCOME_DONE);
    assert_int_equal(entry->stage, STAGE_ACKING);
    deadletter_free(deadletter);
}

static void a_blocked_entry_is_delivered_after_all_if_the_dead_letter_has_gone(void **state)
{
    (void)state;
    struct deadletter *deadletter = open_deadletter();
    struct entry *bad = start_entry("a");
    struct entry *later = queue_entry("a");
    deadletter_give_up(deadletter, bad);
    finish(&next_write(deadletter)->job, OUTCOME_DONE);
    assert_null(scheduler_next(fixture.scheduler));

    struct store_write *parking = next_write(deadletter);
    assert_int_equal(parking->messages[0].as, STORED_BEHIND);
    parking->messages[0].result = RESULT_NOTHING_AHEAD;
    finish(&parking->job, OUTCOME_DONE);
    assert_ptr_equal(scheduler_next(fixture.scheduler), later);
    deadletter_free(deadletter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_message_is_acknowledged_only_once_its_dead_letter_is_stored),
        FIXTURE_TEST(a_blocked_entry_is_delivered_after_all_if_the_dead_letter_has_gone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
