/* Which entry is next. */
#include "fixture.h"

static struct scheduler *open_scheduler(enum order order)
{
    static struct segment segment;
    fixture_open(SHAPE_SINGLE, order);
    segment = (struct segment){0};
    segment_add(&fixture.inflight, &segment, NULL, (struct segment_range){0});
    fixture.segment = &segment;
    return fixture.scheduler;
}

static void remove_entry(struct entry *entry)
{
    scheduler_remove(fixture.scheduler, entry);
    entry_remove(entry);
}

static void a_keys_next_entry_waits_until_the_active_one_has_gone(void **state)
{
    (void)state;
    struct scheduler *scheduler = open_scheduler(ORDER_KEY);
    struct entry *first = start_entry("a");
    struct entry *second = queue_entry("a");
    assert_null(scheduler_next(scheduler));
    remove_entry(first);
    assert_ptr_equal(scheduler_next(scheduler), second);
}

static void a_back_off_parks_an_ordered_queue_and_no_other(void **state)
{
    (void)state;
    struct scheduler *scheduler = open_scheduler(ORDER_KEY);
    struct entry *first = queue_entry("a");
    queue_entry("a");
    struct entry *other = queue_entry("b");
    scheduler_defer(scheduler, first, fixture.run.now + WEIR_SECONDS(5));
    assert_int_equal(scheduler_counts(scheduler)->parked, 2);
    assert_int_equal(inflight_take_released(&fixture.inflight), 2);
    assert_ptr_equal(scheduler_next(scheduler), other);
    remove_entry(other);
    assert_null(scheduler_next(scheduler));
    assert_int_equal(scheduler_next_timer(scheduler), fixture.run.now + WEIR_SECONDS(5));
    pass_time(WEIR_SECONDS(5));
    assert_ptr_equal(scheduler_next(scheduler), first);
}

static void an_entry_that_backs_off_steps_out_of_an_unordered_queue(void **state)
{
    (void)state;
    struct scheduler *scheduler = open_scheduler(ORDER_NONE);
    struct entry *first = queue_entry("a");
    struct entry *second = queue_entry("a");
    scheduler_defer(scheduler, first, fixture.run.now + WEIR_SECONDS(5));
    assert_ptr_equal(scheduler_next(scheduler), second);
    pass_time(WEIR_SECONDS(5));
    assert_ptr_equal(scheduler_next(scheduler), first);
}

static struct entry *deliver_next(void)
{
    struct entry *entry = scheduler_next(fixture.scheduler);
    scheduler_start(fixture.scheduler, entry);
    scheduler_count_delivery(fixture.scheduler, &entry->message, 1);
    return entry;
}

static void a_free_slot_goes_to_the_limit_key_with_the_fewest_running(void **state)
{
    (void)state;
    open_scheduler(ORDER_NONE);
    for (int i = 0; i < 5; i++) {
        queue_entry("slow");
    }
    deliver_next();
    deliver_next();
    for (int i = 0; i < 3; i++) {
        struct entry *quick = queue_entry("quick");
        assert_ptr_equal(deliver_next(), quick);
        remove_entry(quick);
    }
}

static void what_has_stalled_for_a_while_is_parked(void **state)
{
    (void)state;
    struct scheduler *scheduler = open_scheduler(ORDER_KEY);
    start_entry("a");
    queue_entry("a");
    scheduler_park_stalled(scheduler, &fixture.inflight);
    assert_int_equal(scheduler_counts(scheduler)->parked, 0);
    pass_time(fixture.run.next_turn - fixture.run.now);
    scheduler_park_stalled(scheduler, &fixture.inflight);
    assert_int_equal(scheduler_counts(scheduler)->parked, 1);
}

static void a_blocked_tag_holds_up_no_other(void **state)
{
    (void)state;
    struct scheduler *scheduler = open_scheduler(ORDER_NONE);
    struct entry *write = queue_entry("");
    struct entry *read = read_entry("");
    read->tag = 1;
    assert_true(scheduler_add(scheduler, read));
    scheduler_block_tag(scheduler, 0);
    assert_ptr_equal(scheduler_next(scheduler), read);
    scheduler_unblock_tags(scheduler);
    assert_ptr_equal(scheduler_next(scheduler), write);
}

static void what_followed_a_failure_of_its_key_in_a_batch_is_delivered_again(void **state)
{
    (void)state;
    open_scheduler(ORDER_KEY);
    weir_message *batch[] = {start_entry("a")->message, start_entry("b")->message,
                             start_entry("a")->message};
    batch[0]->verdict = WEIR_RETRY;
    batch[1]->verdict = batch[2]->verdict = WEIR_ACK;
    scheduler_void_after_failures(batch, COUNT_OF(batch));
    assert_int_equal(batch[1]->verdict, WEIR_ACK);
    assert_int_equal(batch[2]->verdict, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_keys_next_entry_waits_until_the_active_one_has_gone),
        FIXTURE_TEST(a_back_off_parks_an_ordered_queue_and_no_other),
        FIXTURE_TEST(an_entry_that_backs_off_steps_out_of_an_unordered_queue),
        FIXTURE_TEST(a_free_slot_goes_to_the_limit_key_with_the_fewest_running),
        FIXTURE_TEST(what_has_stalled_for_a_while_is_parked),
        FIXTURE_TEST(a_blocked_tag_holds_up_no_other),
        FIXTURE_TEST(what_followed_a_failure_of_its_key_in_a_batch_is_delivered_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
