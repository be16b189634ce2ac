/* What results cost in a crash, in memory and in time. The models check that the store gets exactly
 * one for each item. */
#include "world.h"

#define ITEMS 4000
#define SLOTS 10
#define CALL_TIME WEIR_MILLIS(5)
#define STUCK 4
/* The calls that are in flight, and those of 100 ms. */
#define MAX_PAID_TWICE (SLOTS + SLOTS * WEIR_MILLIS(100) / CALL_TIME)

static const struct world sources[] = {
    {.shape = SHAPE_QUEUE, .has_store = true, .results = SAVE_IN_STORE},
    {.shape = SHAPE_SINGLE, .has_store = true, .results = SAVE_IN_STORE},
    {.shape = SHAPE_HASHED, .has_store = true, .segments = 4, .results = SAVE_IN_STORE},
    {.shape = SHAPE_PARTITIONED, .has_store = true, .segments = 2, .results = SAVE_IN_STORE},
    {.shape = SHAPE_QUEUE, .results = SAVE_TO_OUTPUT},
    {.shape = SHAPE_SINGLE, .has_store = true, .results = SAVE_TO_OUTPUT},
    {.shape = SHAPE_PARTITIONED, .segments = 2, .results = SAVE_TO_OUTPUT},
};

static struct reply steady(struct world *world, struct item *item)
{
    (void)world;
    bool stuck = item->index == STUCK && item->starts == 1;
    return (struct reply){WEIR_ACK, .takes = stuck ? WEIR_SECONDS(5) : CALL_TIME};
}

static struct world *backlog_of(struct world description, int key)
{
    description.receive = steady;
    struct world *world = world_new(description);
    publish(world, ITEMS, key);
    return world;
}

static void a_kill_repeats_only_what_finished_in_its_last_100_ms(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        struct world *world = backlog_of(sources[i], NO_KEY);
        struct process *process = start(world, "");
        pass(world, WEIR_MILLIS(1190));
        kill_process(process);
        assert_in_range(world->start_count, ITEMS / 4, ITEMS - 1);
        for (int k = 0; k < ITEMS; k++) { /* the receiver's model fails any other repeat */
            world->items[k].may_repeat = world->items[k].finished > world->now - WEIR_MILLIS(100);
        }
        start(world, "");
        pass_until_safe(world, WEIR_SECONDS(60));
        pass(world, WEIR_SECONDS(60));
        world_free(world);
    }
}

static void while_the_store_is_down_no_more_is_paid_for_and_nothing_is_lost(void **state)
{
    (void)state;
    for (size_t i = 0; sources[i].results == SAVE_IN_STORE; i++) {
        struct world *world = backlog_of(sources[i], NO_KEY);
        struct process *process = start(world, "");
        pass(world, WEIR_MILLIS(500));
        size_t before = world->start_count;
        world->store_down = true;
        pass(world, WEIR_SECONDS(3));
        assert_in_range(world->start_count - before, 1, MAX_PAID_TWICE);
        assert_int_equal(process->stats.hold, WEIR_HOLD_STORE);
        world->store_down = false;
        pass_until_safe(world, WEIR_SECONDS(60));
        assert_int_equal(world->start_count, ITEMS);
        world_free(world);
    }
}

static void results_share_their_writes_and_slow_no_delivery(void **state)
{
    (void)state;
    struct world *world = backlog_of(sources[1], NO_KEY);
    start(world, "");
    pass(world, WEIR_SECONDS(2));
    assert_in_range(world->start_count, 3500, 3700); /* 9 slots that are not stuck */
    assert_in_range(world->writes, 20, 110);
    world_free(world);
}

static void a_key_waits_for_its_result_to_be_saved_but_no_longer(void **state)
{
    (void)state;
    struct world *world = backlog_of(sources[1], 1);
    world->items[STUCK].starts = 1;
    start(world, "");
    pass(world, WEIR_SECONDS(1));
    assert_in_range(world->start_count, 130, 145); /* a call and a write take 7 ms */
    world_free(world);
}

static void unsaved_results_count_against_max_bytes(void **state)
{
    (void)state;
    struct world description = sources[1];
    description.result_size = 50 * KIB;
    description.latency = WEIR_MILLIS(40);
    struct world *world = backlog_of(description, NO_KEY);
    start(world, "max-bytes=2MiB");
    pass(world, WEIR_SECONDS(3));
    assert_in_range(world->max_bytes, SLOTS * description.result_size, 2 * MIB);
    world_free(world);
}

static void a_result_over_the_size_is_a_reject(void **state)
{
    (void)state;
    struct world description = sources[1];
    description.result_size = 1000; /* and its id */
    struct world *world = backlog_of(description, NO_KEY);
    struct process *process = start(world, "max-message-size=1001B; max-messages=20");
    pass_until_ended(process, WEIR_SECONDS(10));
    assert_int_equal(process->stats.acked, 10);
    assert_int_equal(count_dead(world), 10);
    assert_true(logged(world, "line 11 is a dead letter: its result is larger than 1001"));
    world_free(world);
}

static void a_result_that_sql_refuses_is_a_dead_letter_and_costs_no_other(void **state)
{
    (void)state;
    for (size_t i = 0; sources[i].results == SAVE_IN_STORE; i++) {
        struct world *world = backlog_of(sources[i], NO_KEY);
        world->bad_results = 50;
        start(world, "");
        pass_until_safe(world, WEIR_SECONDS(60));
        assert_int_equal(count_dead(world), ITEMS / 50);
        assert_int_equal(world->start_count, ITEMS);
        assert_true(logged(world, "it was delivered, but its result cannot be saved"));
        world_free(world);
    }
}

static void statements_that_refuse_every_result_end_the_run(void **state)
{
    (void)state;
    struct world *world = backlog_of(sources[1], NO_KEY);
    world->bad_results = 1;
    struct process *process = start(world, "");
    pass_until_ended(process, WEIR_SECONDS(30));
    assert_non_null(strstr(process->result.message, "have failed for 10 results in a row"));
    assert_in_range(world->start_count, 10, MAX_PAID_TWICE);
    world_free(world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kill_repeats_only_what_finished_in_its_last_100_ms),
        cmocka_unit_test(while_the_store_is_down_no_more_is_paid_for_and_nothing_is_lost),
        cmocka_unit_test(results_share_their_writes_and_slow_no_delivery),
        cmocka_unit_test(a_key_waits_for_its_result_to_be_saved_but_no_longer),
        cmocka_unit_test(unsaved_results_count_against_max_bytes),
        cmocka_unit_test(a_result_over_the_size_is_a_reject),
        cmocka_unit_test(a_result_that_sql_refuses_is_a_dead_letter_and_costs_no_other),
        cmocka_unit_test(statements_that_refuse_every_result_end_the_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
