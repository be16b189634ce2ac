/* Filling slots, and acting on verdicts. */
#include "core/dispatcher/dispatcher.h"
#include "core/tracker/lease/lease.h"
#include "fixture.h"

static struct deadletter *deadletter;

static void note_delivery(struct sink *sink, struct delivery *delivery)
{
    (void)sink;
    note_job(&delivery->job);
}

static bool no_change(struct rate_limit *rate_limit, weir_time now)
{
    (void)rate_limit;
    (void)now;
    return false;
}

static bool no_key_change(struct key_rate_limit *rate_limit, weir_time now)
{
    (void)rate_limit;
    (void)now;
    return false;
}

/* Two slots, batches of four, two attempts, and a time-out of 10 s. */
static struct dispatcher *open_dispatcher(enum sink_grouping grouping)
{
    static const struct sink_ops sink_ops = {.deliver = note_delivery};
    static const struct rate_limit_ops rate_limit_ops = {.refresh = no_change};
    static const struct key_rate_limit_ops key_rate_limit_ops = {.refresh = no_key_change};
    static struct rate_limit rate_limit = {.ops = &rate_limit_ops, .tag_count = 1};
    static struct key_rate_limit key_rate_limit = {.ops = &key_rate_limit_ops};
    static struct sink sink = {.ops = &sink_ops};
    sink.traits.grouping = grouping;
    struct tracker_context context = fixture_open(SHAPE_QUEUE, ORDER_NONE);
    fixture_use(lease_tracker_new(context, (struct lease_config){.backoff = &one_second}));
    deadletter = deadletter_new(context, (struct deadletter_config){.policy = DEAD_LETTER_DROP});
    return dispatcher_new((struct dispatcher_config){.run = &fixture.run,
                                                     .scheduler = fixture.scheduler,
                                                     .deadletter = deadletter,
                                                     .sink = &sink,
                                                     .rate_limit = &rate_limit,
                                                     .key_rate_limit = &key_rate_limit,
                                                     .concurrency = 2,
                                                     .batch = 4,
                                                     .attempts = 2,
                                                     .backoff = &one_second,
                                                     .retry_for = WEIR_FOREVER,
                                                     .timeout = WEIR_SECONDS(10)});
}

static void close_dispatcher(struct dispatcher *dispatcher)
{
    assert_int_equal(dispatcher_count_entries(dispatcher), fixture.inflight.at_stage[STAGE_ACTIVE]);
    dispatcher_free(dispatcher);
    deadletter_free(deadletter);
}

static void answer_next(weir_verdict verdict)
{
    struct delivery *delivery = NEXT_JOB(struct delivery);
    delivery_judge(delivery, verdict, NULL);
    finish(&delivery->job, OUTCOME_DONE);
}

static void a_retry_waits_out_its_back_off_and_the_last_attempt_gives_up(void **state)
{
    (void)state;
    struct dispatcher *dispatcher = open_dispatcher(GROUP_SINGLE);
    queue_entry("");
    dispatcher_turn(dispatcher);
    answer_next(WEIR_RETRY);
    dispatcher_turn(dispatcher);
    assert_null(fixture.jobs.first);
    pass_time(WEIR_SECONDS(1));
    dispatcher_turn(dispatcher);
    answer_next(WEIR_RETRY);
    assert_int_equal(fixture.run.stats.rejected, 1);
    close_dispatcher(dispatcher);
}

static void a_batch_that_fails_as_a_whole_is_halved_and_spends_no_attempt(void **state)
{
    (void)state;
    struct dispatcher *dispatcher = open_dispatcher(GROUP_BATCH);
    for (int i = 0; i < 4; i++) {
        queue_entry("");
    }
    dispatcher_turn(dispatcher);
    answer_next(WEIR_REJECT);
    dispatcher_turn(dispatcher);
    assert_int_equal(NEXT_JOB(struct delivery)->count, 2);
    assert_int_equal(NEXT_JOB(struct delivery)->count, 2);
    assert_int_equal(fixture.run.stats.retried + fixture.run.stats.rejected, 0);
    close_dispatcher(dispatcher);
}

static void a_delivery_that_has_timed_out_keeps_its_slot(void **state)
{
    (void)state;
    struct dispatcher *dispatcher = open_dispatcher(GROUP_SINGLE);
    const struct entry *first = queue_entry("");
    queue_entry("");
    queue_entry("");
    dispatcher_turn(dispatcher);
    pass_time(WEIR_SECONDS(10));
    dispatcher_watch(dispatcher);
    dispatcher_turn(dispatcher);
    assert_true(weir_message_cancelled(first->message));
    assert_int_equal(fixture.jobs.count, 2);
    assert_int_equal(dispatcher_capacity(dispatcher).hold, WEIR_HOLD_CONCURRENCY);
    close_dispatcher(dispatcher);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_retry_waits_out_its_back_off_and_the_last_attempt_gives_up),
        FIXTURE_TEST(a_batch_that_fails_as_a_whole_is_halved_and_spends_no_attempt),
        FIXTURE_TEST(a_delivery_that_has_timed_out_keeps_its_slot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
