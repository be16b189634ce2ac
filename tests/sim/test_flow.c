/* Admission and dispatch on a queue: slots, modes, gates, rates and keys. */
#include "world.h"

static struct reply takes(weir_duration duration)
{
    return (struct reply){.verdict = WEIR_ACK, .takes = duration};
}

static struct reply first_takes_long(struct world *world, struct item *item)
{
    const weir_duration *times = world->user;
    return takes(times[item->index > 0]);
}

static struct world *queue_of(weir_duration times[2], enum sink_grouping grouping)
{
    return world_new(
        (struct world){.receive = first_takes_long, .user = times, .sink.grouping = grouping});
}

static void assert_all_finish_within(struct world *world, int first, weir_duration max)
{
    pass(world, max);
    for (int i = first; i < world->count; i++) {
        assert_int_equal(world->items[i].successes, 1);
    }
}

static void an_empty_poll_keeps_high_throughput_while_work_is_in_flight(void **state)
{
    (void)state;
    struct world *world = queue_of((weir_duration[]){WEIR_SECONDS(300), 0}, GROUP_SINGLE);
    publish(world, 1, NO_KEY);
    struct process *process = start(world, "concurrency=20");
    pass(world, WEIR_SECONDS(15));
    assert_true(process->open_fetches > 1);
    publish(world, 50, NO_KEY);
    assert_all_finish_within(world, 1, WEIR_SECONDS(2));
    world_free(world);
}

static void one_slow_message_idles_no_other_slot(void **state)
{
    (void)state;
    struct world *world =
        queue_of((weir_duration[]){WEIR_SECONDS(60), WEIR_MILLIS(100)}, GROUP_SINGLE);
    publish(world, 91, NO_KEY);
    start(world, "concurrency=10");
    assert_all_finish_within(world, 1, WEIR_MILLIS(1200));
    world_free(world);
}

static void undecodable_messages_go_back_and_return_their_permits(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){0});
    for (int i = 0; i < 15; i++) {
        publish(world, 1, NO_KEY)->defect = "its checksum is wrong";
    }
    publish(world, 5, NO_KEY);
    struct process *process = start(world, "");
    assert_all_finish_within(world, 15, WEIR_MILLIS(500));
    assert_int_equal(process->permits, process->asking);
    for (int i = 0; i < 15; i++) {
        assert_false(world->items[i].deleted);
        assert_true(world->items[i].nacked);
    }
    assert_false(logged(world, "outage"));
    world_free(world);
}

static void set_gate(struct process *process, uint32_t limit)
{
    process->gate_limit = limit;
    engine_wake_gates(process->engine);
    poke(process);
}

static void a_gate_stops_fetching_at_zero_and_resumes_on_a_raise(void **state)
{
    (void)state;
    struct world *world =
        queue_of((weir_duration[]){WEIR_SECONDS(1), WEIR_SECONDS(1)}, GROUP_SINGLE);
    publish(world, 100, NO_KEY);
    struct process *process = start(world, "");
    set_gate(process, 5);
    pass(world, WEIR_MILLIS(2500));
    assert_int_equal(process->max_running, 5);

    set_gate(process, 0);
    unsigned fetches = world->fetches;
    pass(world, WEIR_SECONDS(25));
    assert_int_equal(world->fetches, fetches);
    assert_int_equal(process->stats.hold, WEIR_HOLD_GATE);
    assert_string_equal(process->stats.hold_detail, "the test's");

    set_gate(process, 2);
    pass(world, 0);
    assert_int_equal(world->fetches, fetches + 1);
    process->max_running = 0;
    pass(world, WEIR_SECONDS(5));
    assert_int_equal(process->max_running, 2);
    world_free(world);
}

/* The full-batch gate comes after the throughput gate, and refuses the five that are allowed. */
static void polling_resumes_after_a_later_gate_refused_in_low_throughput(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){0});
    publish(world, 10, NO_KEY);
    struct process *process = start(world, "mode=always-poll-max-messages");
    set_gate(process, 5);
    pass(world, WEIR_SECONDS(1));
    assert_int_equal(world->fetches, 0);
    set_gate(process, 10);
    assert_all_finish_within(world, 0, WEIR_MILLIS(10));
    world_free(world);
}

static void a_full_first_batch_starts_further_polls_at_once(void **state)
{
    (void)state;
    struct world *world =
        queue_of((weir_duration[]){WEIR_SECONDS(30), WEIR_SECONDS(30)}, GROUP_SINGLE);
    publish(world, 1000, NO_KEY);
    struct process *process = start(world, "concurrency=100");
    pass(world, WEIR_MILLIS(1));
    assert_int_equal(world->fetches, 1);
    pass(world, WEIR_MILLIS(4));
    assert_int_equal(process->running, 100);
    assert_int_equal(process->stats.held, 100);
    world_free(world);
}

static void a_rate_behind_short_leases_causes_no_redelivery(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.visibility = WEIR_SECONDS(5)});
    publish(world, 1000, NO_KEY);
    struct process *process = start(world, "rate=50/s; concurrency=300");
    weir_duration took = pass_until_safe(world, WEIR_SECONDS(21));
    assert_true(took > WEIR_MILLIS(19900) && took < WEIR_MILLIS(20200));
    for (int i = 0; i < 1000; i++) {
        assert_int_equal(world->items[i].receives, 1);
    }
    assert_int_equal(process->stats.renewed, 0);
    assert_true(world->fetches + world->settlements < 250);
    assert_true(process->stats.held_back[WEIR_HOLD_RATE] > WEIR_SECONDS(19));
    world_free(world);
}

static void long_polls_save_up_no_credits(void **state)
{
    (void)state;
    const char *options[] = {"mode=auto", "mode=fixed-high-throughput",
                             "mode=always-poll-max-messages"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        struct world *world = world_new((struct world){0});
        struct buffer all = {0};
        buffer_format(&all, "rate=10/s burst 10; concurrency=100; max-in-flight=100; %s",
                      options[i]);
        start(world, all.data);
        pass(world, WEIR_SECONDS(35));
        publish(world, 200, NO_KEY);
        pass_until_safe(world, WEIR_SECONDS(20));
        assert_in_range(max_starts_within(world, WEIR_SECONDS(1), NO_KEY), 19, 20);
        buffer_free(&all);
        world_free(world);
    }
}

static void an_idle_queue_has_one_poll_open_unless_throughput_is_fixed(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){0});
    publish(world, 500, NO_KEY);
    struct process *automatic = start(world, "concurrency=50");
    pass(world, WEIR_SECONDS(25));
    assert_true(automatic->max_open_fetches >= 5);
    automatic->max_open_fetches = 0;
    struct process *fixed = start(world, "concurrency=50; mode=fixed-high-throughput");
    pass(world, WEIR_SECONDS(60));
    assert_int_equal(automatic->max_open_fetches, 1);
    assert_int_equal(fixed->open_fetches, 5);
    assert_int_equal(automatic->stats.hold, WEIR_HOLD_EMPTY);
    world_free(world);
}

static void an_idle_queue_pins_one_permit_of_a_gate_that_others_share(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.shares_gates = true});
    publish(world, 500, NO_KEY);
    struct process *process = start(world, "concurrency=50");
    pass(world, WEIR_MILLIS(1500));
    for (int i = 0; i < 30; i++) {
        assert_int_equal(process->permits, 1);
        pass(world, WEIR_SECONDS(1));
    }
    publish(world, 500, NO_KEY);
    pass_until_safe(world, WEIR_MILLIS(50));
    world_free(world);
}

static void near_the_limit_auto_asks_for_the_rest_and_always_poll_waits(void **state)
{
    (void)state;
    weir_duration times[] = {WEIR_SECONDS(1), WEIR_SECONDS(1)};
    struct world *world = queue_of(times, GROUP_SINGLE);
    publish(world, 1, NO_KEY);
    start(world, "max-in-flight=10; poll-time=500ms");
    pass(world, WEIR_SECONDS(3));
    assert_int_equal(world->asked[0], 10);
    assert_int_equal(world->asked[1], 9);
    assert_int_equal(world->asked[world->fetches - 1], 10);
    world_free(world);

    world = queue_of(times, GROUP_SINGLE);
    publish(world, 1, NO_KEY);
    start(world, "max-in-flight=10; mode=always-poll-max-messages");
    pass(world, WEIR_MILLIS(900));
    assert_int_equal(world->fetches, 1);
    pass(world, WEIR_MILLIS(200));
    assert_int_equal(world->asked[1], 10);
    world_free(world);
}

static void a_batch_over_the_brokers_limit_becomes_several_fetches(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){0});
    struct process *process =
        start(world, "batch=101; max-in-flight=101; concurrency=101; mode=fixed-high-throughput");
    pass(world, WEIR_SECONDS(1));
    assert_int_equal(process->open_fetches, 11);
    assert_int_equal(world->asked[9], 10);
    assert_int_equal(world->asked[10], 1);
    world_free(world);
}

static struct reply one_in_twenty_is_slow(struct world *world, struct item *item)
{
    (void)world;
    return takes(WEIR_MILLIS(item->index % 20 == 7 ? 500 : 10));
}

static void quick_handlers_keep_every_slot_busy_on_full_batches(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){
        .receive = one_in_twenty_is_slow, .latency = WEIR_MILLIS(5), .capacity = 20000});
    publish(world, 20000, NO_KEY);
    start(world, "concurrency=50");
    double work = 20000 * (0.95 * 0.010 + 0.05 * 0.5);
    assert_true(work / 50 / to_seconds(pass_until_safe(world, WEIR_SECONDS(60))) > 0.95);
    assert_true(world->fetches + world->settlements < 0.21 * 20000);
    world_free(world);
}

static void prefetch_grows_even_when_a_fetch_takes_seconds(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.latency = WEIR_SECONDS(1)});
    publish(world, 5000, NO_KEY);
    start(world, "");
    pass_until_safe(world, WEIR_SECONDS(100));
    world_free(world);
}

static void slow_handlers_hoard_nothing(void **state)
{
    (void)state;
    struct world *world =
        queue_of((weir_duration[]){WEIR_SECONDS(10), WEIR_SECONDS(10)}, GROUP_SINGLE);
    publish(world, 100, NO_KEY);
    struct process *process = start(world, "concurrency=10");
    for (int i = 0; i < 60; i++) {
        pass(world, WEIR_MILLIS(1001));
        assert_int_equal(process->permits, 10);
    }
    assert_int_equal(process->stats.hold, WEIR_HOLD_CONCURRENCY);
    world_free(world);
}

static struct reply one_is_slow_amid_instant_ones(struct world *world, struct item *item)
{
    (void)world;
    return takes(item->index == 3000 ? WEIR_SECONDS(60) : 1000);
}

static void
instant_handlers_go_in_chunks_and_a_slow_message_holds_up_none_of_its_chunk(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.shape = SHAPE_SINGLE,
                                                   .receive = one_is_slow_amid_instant_ones,
                                                   .sink.grouping = GROUP_CHUNK});
    publish(world, 5000, NO_KEY);
    start(world, "batch=1000");
    assert_all_finish_within(world, 3001, WEIR_MILLIS(50));
    assert_true(world->deliveries < 500);
    assert_int_equal(world->start_count, 5000);
    world_free(world);
}

static void a_throttled_tag_holds_up_no_other_and_costs_are_charged(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.shape = SHAPE_SINGLE});
    for (int i = 0; i < 40; i++) {
        publish(world, 1, i % 2)->body =
            i % 2 ? "{\"op\":\"read\",\"n\":1}" : "{\"op\":\"write\",\"n\":\"5\"}";
    }
    publish(world, 1, NO_KEY)->body = "{\"op\":\"erase\",\"n\":1}";
    start(world, "rate=read=100/s, write=5/s; tag=/op; cost=/n");
    pass(world, WEIR_MILLIS(250));
    assert_int_equal(world->items[39].successes, 1);
    pass(world, WEIR_SECONDS(25));
    assert_int_equal(world->items[38].successes, 1);
    assert_in_range(max_starts_within(world, WEIR_SECONDS(10), 0), 10, 11);
    assert_true(logged(world, "line 41 is rejected: its tag \"erase\""));
    world_free(world);
}

static void a_flooding_tenant_delays_no_other(void **state)
{
    (void)state;
    struct world *world =
        queue_of((weir_duration[]){WEIR_MILLIS(20), WEIR_MILLIS(20)}, GROUP_SINGLE);
    struct process *process = start(world, "key-rate=20/s; concurrency=50");
    publish(world, 1000, 0);
    for (int i = 0; i < 400; i++) {
        pass(world, WEIR_MILLIS(100));
        publish(world, 1, 1 + i % 9);
    }
    assert_int_equal(process->stats.hold, WEIR_HOLD_KEY);
    pass_until_safe(world, WEIR_SECONDS(11));
    for (int i = 0; i < world->count; i++) {
        const struct item *item = &world->items[i];
        assert_int_equal(item->receives, 1);
        assert_true(item->key == 0 || item->finished - item->published < WEIR_MILLIS(100));
    }
    assert_in_range(max_starts_within(world, WEIR_SECONDS(1), 0), 20, 21);
    world_free(world);
}

static void full_parking_waits_or_defers_as_told(void **state)
{
    (void)state;
    for (int defer = 0; defer < 2; defer++) {
        struct world *world = world_new((struct world){0});
        publish(world, 2000, 0);
        const struct item *quiet = publish(world, 1, 1);
        struct process *process =
            start(world, defer ? "key-rate=20/s; max-bytes=256KiB; overflow=defer"
                               : "key-rate=20/s; max-bytes=256KiB");
        pass(world, WEIR_SECONDS(3));
        assert_int_equal(quiet->successes, defer);
        assert_int_equal(process->stats.returned > 0, defer);
        assert_true(defer || process->stats.hold == WEIR_HOLD_MEMORY);
        pass_until_safe(world, WEIR_SECONDS(130));
        assert_true(world->max_bytes < 300 * KIB);
        world_free(world);
    }
}

static void concurrency_changes_live(void **state)
{
    (void)state;
    struct world *world =
        queue_of((weir_duration[]){WEIR_SECONDS(1), WEIR_SECONDS(1)}, GROUP_SINGLE);
    publish(world, 200, NO_KEY);
    struct process *process = start(world, "concurrency=30");
    engine_set_limits(process->engine, 3, AUTOMATIC);
    pass(world, WEIR_MILLIS(2500));
    assert_int_equal(process->max_running, 3);
    engine_set_limits(process->engine, 30, AUTOMATIC);
    poke(process);
    pass(world, WEIR_MILLIS(10));
    assert_int_equal(process->running, 30);
    engine_set_limits(process->engine, 30, 4);
    pass(world, WEIR_MILLIS(4500));
    assert_int_equal(process->running, 4);
    assert_string_equal(process->stats.hold_detail, "max-in-flight");
    world_free(world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_poll_keeps_high_throughput_while_work_is_in_flight),
        cmocka_unit_test(one_slow_message_idles_no_other_slot),
        cmocka_unit_test(undecodable_messages_go_back_and_return_their_permits),
        cmocka_unit_test(a_gate_stops_fetching_at_zero_and_resumes_on_a_raise),
        cmocka_unit_test(polling_resumes_after_a_later_gate_refused_in_low_throughput),
        cmocka_unit_test(a_full_first_batch_starts_further_polls_at_once),
        cmocka_unit_test(a_rate_behind_short_leases_causes_no_redelivery),
        cmocka_unit_test(long_polls_save_up_no_credits),
        cmocka_unit_test(an_idle_queue_has_one_poll_open_unless_throughput_is_fixed),
        cmocka_unit_test(an_idle_queue_pins_one_permit_of_a_gate_that_others_share),
        cmocka_unit_test(near_the_limit_auto_asks_for_the_rest_and_always_poll_waits),
        cmocka_unit_test(a_batch_over_the_brokers_limit_becomes_several_fetches),
        cmocka_unit_test(quick_handlers_keep_every_slot_busy_on_full_batches),
        cmocka_unit_test(prefetch_grows_even_when_a_fetch_takes_seconds),
        cmocka_unit_test(slow_handlers_hoard_nothing),
        cmocka_unit_test(
            instant_handlers_go_in_chunks_and_a_slow_message_holds_up_none_of_its_chunk),
        cmocka_unit_test(a_throttled_tag_holds_up_no_other_and_costs_are_charged),
        cmocka_unit_test(a_flooding_tenant_delays_no_other),
        cmocka_unit_test(full_parking_waits_or_defers_as_told),
        cmocka_unit_test(concurrency_changes_live),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
