/* Settling by lease, and by position. */
#include "core/tracker/lease/lease.h"
#include "core/tracker/position/position.h"
#include "fixture.h"

static struct tracker *open_queue(void)
{
    fixture_use(lease_tracker_new(fixture_open(SHAPE_QUEUE, ORDER_KEY),
                                  (struct lease_config){.backoff = &one_second}));
    return fixture.tracker;
}

/* Claims one segment at position 40, with epoch 7. */
static struct tracker *open_log(void)
{
    struct position_config config = {
        .name = "test", .claim_timeout = WEIR_SECONDS(9), .keeps_marks = true};
    fixture_use(position_tracker_new(fixture_open(SHAPE_SINGLE, ORDER_KEY), config));
    struct heartbeat *heartbeat = NEXT_JOB(struct heartbeat);
    heartbeat->rows = &(struct segment_row){0};
    heartbeat->members = &(uint32_t){AUTOMATIC};
    heartbeat->row_count = heartbeat->member_count = 1;
    finish(&heartbeat->job, OUTCOME_DONE);
    struct claim *claim = NEXT_JOB(struct claim);
    claim->position.at = 40;
    claim->epoch = 7;
    finish(&claim->job, OUTCOME_DONE);
    fixture_use(fixture.tracker);
    return fixture.tracker;
}

static void an_entry_stays_until_the_broker_confirms_its_acknowledgement(void **state)
{
    (void)state;
    struct tracker *tracker = open_queue();
    tracker_complete(start_entry("a"));
    for (enum outcome outcome = OUTCOME_AGAIN; fixture.inflight.entries > 0;
         outcome = OUTCOME_DONE) {
        while (!fixture.jobs.first) {
            pass_time(WEIR_MILLIS(50));
            tracker->ops->turn(tracker);
        }
        struct settlement *ack = NEXT_JOB(struct settlement);
        assert_int_equal(ack->kind, SETTLE_ACK);
        ack->entries[0].outcome = outcome;
        finish(&ack->job, OUTCOME_DONE);
        assert_int_equal(fixture.inflight.entries, outcome == OUTCOME_DONE ? 0 : 1);
    }
}

static void a_nack_waits_for_the_renewal_that_is_under_way(void **state)
{
    (void)state;
    struct tracker *tracker = open_queue();
    struct entry *entry = start_entry("a");
    pass_time(WEIR_SECONDS(15));
    tracker->ops->turn(tracker);
    struct settlement *renewal = NEXT_JOB(struct settlement);
    assert_int_equal(renewal->kind, SETTLE_RENEW);
    tracker_nack(entry, WEIR_MILLIS(2500));
    tracker->ops->turn(tracker);
    assert_null(fixture.jobs.first);

    renewal->entries[0].outcome = OUTCOME_DONE;
    finish(&renewal->job, OUTCOME_DONE);
    tracker->ops->turn(tracker);
    struct settlement *nack = NEXT_JOB(struct settlement);
    assert_int_equal(nack->kind, SETTLE_NACK);
    assert_int_equal(nack->entries[0].duration, WEIR_SECONDS(3));
}

static void a_nack_has_no_reason_if_the_handler_may_still_change_it(void **state)
{
    (void)state;
    struct tracker *tracker = open_queue();
    struct entry *failed = start_entry("a");
    struct entry *abandoned = start_entry("b");
    weir_message_set_reason(failed->message, "it is down");
    weir_message_set_reason(abandoned->message, "still trying");
    tracker_nack(failed, 0);
    tracker->ops->abandon(tracker, abandoned);
    tracker->ops->turn(tracker);
    const struct settlement *nack = NEXT_JOB(struct settlement);
    assert_int_equal(nack->count, 2);
    assert_string_equal(nack->entries[0].reason, "it is down");
    assert_null(nack->entries[1].reason);
}

static void the_position_stays_before_the_first_unfinished_entry(void **state)
{
    (void)state;
    struct tracker *tracker = open_log();
    tracker_complete(start_entry("a"));
    start_entry("b");
    tracker_complete(start_entry("c"));
    pass_time(WEIR_MILLIS(20));
    tracker->ops->segment_turn(tracker, fixture.segment);
    const struct store_write *write = NEXT_JOB(struct store_write);
    assert_int_equal(write->progress.epoch, 7);
    assert_int_equal(write->progress.from.at, 40);
    assert_int_equal(write->progress.to.at, 41);
}

static void a_fenced_write_loses_the_segment_and_drops_what_was_queued(void **state)
{
    (void)state;
    struct tracker *tracker = open_log();
    tracker_complete(start_entry("a"));
    const struct entry *queued = queue_entry("b");
    pass_time(WEIR_MILLIS(20));
    tracker->ops->segment_turn(tracker, fixture.segment);
    finish(next_job(), OUTCOME_FENCED);
    assert_ptr_equal(tracker_next_lost(tracker), fixture.segment);
    assert_null(tracker_next_lost(tracker));
    assert_int_equal(queued->stage, STAGE_DROPPED);
}

static void unfinished_entries_that_lie_far_apart_are_both_marked(void **state)
{
    (void)state;
    struct tracker *tracker = open_log();
    struct segment *segment = fixture.segment;
    const weir_message *near = start_entry("a")->message;
    weir_message *far = start_entry("b")->message;
    far->position.at = segment->read.cursor.at = near->position.at + (INT64_C(1) << 62);
    weir_message *done = start_entry("c")->message;
    segment->read.anchor = (struct anchor){.at = done->position.at, .digest = 1};

    struct arena arena = {0};
    struct progress progress = tracker->ops->begin_write(tracker, segment, &done, 1, &arena);
    struct done_marks marks;
    const struct mark *attempts;
    assert_int_equal(done_marks_decode(progress.marks, &arena, &marks), WEIR_OK);
    assert_true(done_marks_find(&marks, done, 0, &attempts));
    assert_false(done_marks_find(&marks, near, 0, &attempts));
    assert_false(done_marks_find(&marks, far, 0, &attempts));
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(an_entry_stays_until_the_broker_confirms_its_acknowledgement),
        FIXTURE_TEST(a_nack_waits_for_the_renewal_that_is_under_way),
        FIXTURE_TEST(a_nack_has_no_reason_if_the_handler_may_still_change_it),
        FIXTURE_TEST(the_position_stays_before_the_first_unfinished_entry),
        FIXTURE_TEST(a_fenced_write_loses_the_segment_and_drops_what_was_queued),
        FIXTURE_TEST(unfinished_entries_that_lie_far_apart_are_both_marked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
