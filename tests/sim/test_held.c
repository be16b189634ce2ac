/* A queue whose broker sends messages unasked, and leaves them here until they are settled. */
#include "world.h"

static struct reply take_a_second(struct world *world, struct item *item)
{
    (void)world;
    (void)item;
    return (struct reply){.verdict = WEIR_ACK, .takes = WEIR_SECONDS(1)};
}

static struct reply fail_the_first(struct world *world, struct item *item)
{
    (void)world;
    return (struct reply){.verdict = item->index == 0 ? WEIR_RETRY : WEIR_ACK};
}

static void the_window_follows_the_rate_and_closes_at_a_stop(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.holds = true});
    publish(world, 1000, NO_KEY);
    struct process *process = start(world, "rate=50/s;concurrency=200");
    pass(world, WEIR_SECONDS(5));
    assert_in_range(process->window, 1, 50);
    stop(process);
    pass_until_ended(process, WEIR_SECONDS(30));
    assert_int_equal(process->window, 0);
    world_free(world);
}

static void what_a_lost_connection_held_is_not_started(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.holds = true, .receive = take_a_second});
    publish(world, 8, NO_KEY);
    struct process *process = start(world, "concurrency=1;max-in-flight=8;batch=8");
    pass(world, WEIR_MILLIS(500));
    broker_disconnect(process);
    pass(world, WEIR_SECONDS(20));
    assert_true(logged(world, "the broker has taken back 8 messages"));
    for (int i = 0; i < world->count; i++) {
        assert_true(world->items[i].deleted);
        assert_int_equal(world->items[i].starts, i == 0 ? 2 : 1);
    }
    world_free(world);
}

static void a_message_goes_back_before_the_brokers_time_out(void **state)
{
    (void)state;
    struct world *world = world_new(
        (struct world){.holds = true, .visibility = WEIR_SECONDS(60), .receive = fail_the_first});
    struct item *item = publish(world, 1, NO_KEY);
    start(world, "attempts=5;backoff=1h");
    pass(world, WEIR_SECONDS(59));
    assert_int_equal(item->receives, 1);
    pass(world, WEIR_SECONDS(2));
    assert_int_equal(item->receives, 2);
    world_free(world);
}

static void only_what_is_given_up_goes_to_the_brokers_dead_letter_queue(void **state)
{
    (void)state;
    struct world *world =
        world_new((struct world){.holds = true, .rejects = true, .receive = fail_the_first});
    publish(world, 20, NO_KEY);
    struct process *process = start(world, "attempts=3;backoff=10ms");
    pass(world, WEIR_SECONDS(5));
    for (int i = 0; i < world->count; i++) {
        assert_true(world->items[i].deleted);
        assert_int_equal(world->items[i].redriven, i == 0);
    }
    assert_int_equal(world->items[0].starts, 3);
    assert_int_equal(process->stats.rejected, 1);
    assert_int_equal(process->stats.returned, 0);
    world_free(world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_window_follows_the_rate_and_closes_at_a_stop),
        cmocka_unit_test(what_a_lost_connection_held_is_not_started),
        cmocka_unit_test(a_message_goes_back_before_the_brokers_time_out),
        cmocka_unit_test(only_what_is_given_up_goes_to_the_brokers_dead_letter_queue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
