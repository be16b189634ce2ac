/* A stream's demand, errors, cancel and close, on a queue and on a log. */
#include "world.h"

static void request(struct process *process, uint64_t count)
{
    engine_request(process->engine, count);
    poke(process);
}

static void cancel(struct process *process)
{
    engine_cancel(process->engine, process->world->now + process->settings.stop_timeout);
    poke(process);
}

static struct reply third_is_kept(struct world *world, struct item *item)
{
    (void)world;
    return (struct reply){WEIR_ACK, .takes = item->index == 2 ? WEIR_SECONDS(1000) : 0};
}

static void nothing_is_fetched_before_demand_or_beyond_it(void **state)
{
    (void)state;
    for (int shape = SHAPE_QUEUE; shape <= SHAPE_PARTITIONED; shape++) {
        struct world *world =
            world_new((struct world){.shape = (enum source_shape)shape, .stream = true});
        publish(world, 100, NO_KEY);
        struct process *process = start(world, "");
        pass(world, WEIR_SECONDS(60));
        assert_int_equal(world->fetches, 0);
        assert_int_equal(process->stats.hold, WEIR_HOLD_DEMAND);
        request(process, 1);
        pass(world, WEIR_MILLIS(5));
        request(process, 3);
        pass(world, WEIR_SECONDS(60));
        assert_int_equal(world->fetches, 2);
        assert_int_equal(world->asked[0], 1);
        assert_int_equal(world->asked[1], 3);
        assert_int_equal(world->start_count, 4);
        world_free(world);
    }
}

static void what_is_there_comes_at_once_and_the_rest_is_pulled(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.stream = true});
    publish(world, 1, NO_KEY);
    struct process *process = start(world, "");
    request(process, 4);
    pass(world, WEIR_MILLIS(2));
    assert_int_equal(world->start_count, 1);
    pass(world, WEIR_SECONDS(25));
    publish(world, 10, NO_KEY);
    pass(world, WEIR_MILLIS(2));
    assert_int_equal(world->start_count, 4);
    for (unsigned i = 1; i < world->fetches; i++) {
        assert_int_equal(world->asked[i], 3);
    }
    world_free(world);
}

static void a_thousand_requests_of_one_are_not_a_thousand_calls(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.stream = true});
    publish(world, 2000, NO_KEY);
    struct process *process = start(world, "");
    for (int i = 0; i < 1000; i++) {
        request(process, 1);
        pass(world, 1000);
    }
    pass(world, WEIR_SECONDS(1));
    assert_int_equal(process->stats.fetched, 1000);
    assert_int_equal(world->start_count, 1000);
    assert_true(world->fetches <= 102);
    world_free(world);
}

static void unlimited_demand_polls_every_period(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.stream = true});
    publish(world, 7, NO_KEY);
    struct process *process = start(world, "batch=2; poll-period=10ms");
    request(process, WEIR_UNLIMITED);
    request(process, 5);
    pass(world, WEIR_MILLIS(35));
    assert_int_equal(world->fetches, 4);
    for (int i = 0; i < 7; i++) {
        assert_int_equal(world->starts[i].at - world->starts[0].at, WEIR_MILLIS(i / 2 * 10));
    }
    world_free(world);
}

static struct reply never_settled(struct world *world, struct item *item)
{
    (void)world;
    (void)item;
    return (struct reply){WEIR_ACK, .takes = WEIR_SECONDS(1000)};
}

static void unlimited_demand_stops_at_max_bytes_and_keeps_the_leases(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.stream = true, .receive = never_settled});
    publish(world, 5000, NO_KEY);
    struct process *process = start(world, "max-bytes=256KiB; poll-period=1ms; timeout=1h");
    request(process, WEIR_UNLIMITED);
    pass(world, WEIR_SECONDS(120));
    assert_in_range(world->start_count, 50, 500);
    assert_int_equal(process->stats.hold, WEIR_HOLD_MEMORY);
    assert_int_equal(process->stats.lost_leases, 0);
    assert_true(world->items[0].hidden_until > world->now);
    world_free(world);
}

static void an_error_is_told_once_and_a_time_out_never(void **state)
{
    (void)state;
    const weir_status failures[] = {WEIR_TIMEOUT, WEIR_DENIED, WEIR_IO};
    for (size_t i = 0; i < COUNT_OF(failures); i++) {
        struct world *world =
            world_new((struct world){.stream = true, .fetch_failure = failures[i]});
        publish(world, 100, NO_KEY);
        struct process *process = start(world, "");
        request(process, 25);
        pass(world, WEIR_SECONDS(60));
        assert_int_equal(process->errors_told, failures[i] != WEIR_TIMEOUT);
        world->fetch_failure = WEIR_OK;
        pass(world, WEIR_SECONDS(60));
        assert_int_equal(world->start_count, failures[i] == WEIR_TIMEOUT ? 25 : 0);
        engine_resume(process->engine);
        poke(process);
        pass(world, WEIR_SECONDS(1));
        assert_int_equal(world->start_count, 25);
        world_free(world);
    }
}

static void a_cancel_hands_back_what_is_unsettled_and_what_comes_late(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.stream = true, .receive = third_is_kept});
    publish(world, 3, NO_KEY);
    struct process *process = start(world, "");
    request(process, 13);
    pass(world, WEIR_MILLIS(100));
    cancel(process);
    pass(world, WEIR_MILLIS(10));
    assert_true(world->items[1].deleted);
    assert_true(world->items[2].nacked || world->items[2].receives == 2);
    unsigned fetches = world->fetches;
    publish(world, 4, NO_KEY);
    pass_until_ended(process, WEIR_SECONDS(11));
    assert_int_equal(process->result.status, WEIR_OK);
    assert_int_equal(world->fetches, fetches);
    assert_int_equal(world->start_count, 3);
    for (int i = 2; i < 7; i++) {
        assert_true(world->items[i].hidden_until <= world->now);
    }
    world_free(world);
}

static void on_a_log_the_position_is_the_end_of_the_settled_prefix(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.shape = SHAPE_SINGLE,
                                                   .ends = true,
                                                   .has_store = true,
                                                   .stream = true,
                                                   .receive = third_is_kept});
    publish(world, 10, 0);
    struct process *process = start(world, "");
    request(process, WEIR_UNLIMITED);
    pass(world, WEIR_SECONDS(1));
    assert_int_equal(process->stats.acked, 9);
    assert_true(engine_exhausted(process->engine));
    cancel(process);
    pass_until_ended(process, WEIR_MILLIS(10));
    assert_int_equal(process->result.status, WEIR_OK);
    assert_int_equal(world->rows[0].position, 2);
    assert_null(world->rows[0].owner);
    world_free(world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_fetched_before_demand_or_beyond_it),
        cmocka_unit_test(what_is_there_comes_at_once_and_the_rest_is_pulled),
        cmocka_unit_test(a_thousand_requests_of_one_are_not_a_thousand_calls),
        cmocka_unit_test(unlimited_demand_polls_every_period),
        cmocka_unit_test(unlimited_demand_stops_at_max_bytes_and_keeps_the_leases),
        cmocka_unit_test(an_error_is_told_once_and_a_time_out_never),
        cmocka_unit_test(a_cancel_hands_back_what_is_unsettled_and_what_comes_late),
        cmocka_unit_test(on_a_log_the_position_is_the_end_of_the_settled_prefix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
