/* A segmented queue, which processes share by their claims. The receiver checks each key's order,
 * and that nothing is repeated without a cause. */
#include "world.h"

#define KEYS 40

static struct world *outbox(struct world description)
{
    description.segmented = description.fifo = true;
    description.segments = 8;
    return world_new(description);
}

static void publish_in_turn(struct world *world, int count)
{
    for (int i = 0; i < count; i++) {
        publish(world, 1, i % KEYS);
    }
}

static void assert_empty(const struct world *world)
{
    for (int i = 0; i < world->count; i++) {
        assert_true(world->items[i].deleted);
    }
}

static struct reply take_a_while(struct world *world, struct item *item)
{
    (void)world;
    (void)item;
    return (struct reply){.verdict = WEIR_ACK, .takes = WEIR_MILLIS(200)};
}

static struct reply fail_at_times(struct world *world, struct item *item)
{
    (void)item;
    return (struct reply){.verdict = chance(world, 10) ? WEIR_RETRY : WEIR_ACK,
                          .takes = WEIR_MILLIS(1 + (int)random_below(&world->random, 5))};
}

static struct reply fail_key_0(struct world *world, struct item *item)
{
    (void)world;
    return (struct reply){.verdict = item->key == 0 ? WEIR_RETRY : WEIR_ACK};
}

static void a_process_that_joins_takes_its_share_and_nothing_is_repeated(void **state)
{
    (void)state;
    struct world *world = outbox((struct world){.has_store = true, .receive = take_a_while});
    publish_in_turn(world, 1500);
    struct process *first = start(world, "concurrency=10");
    pass(world, WEIR_SECONDS(2));
    assert_int_equal(first->stats.segments, 8);
    struct process *second = start(world, "concurrency=10");
    pass(world, WEIR_SECONDS(30));
    assert_int_equal(first->stats.segments, 4);
    assert_int_equal(second->stats.segments, 4);
    assert_in_range(second->stats.acked, 300, 1000);
    assert_int_equal(world->start_count, 1500);
    assert_empty(world);
    world_free(world);
}

static void a_frozen_process_starts_nothing_of_what_it_has_lost(void **state)
{
    (void)state;
    struct world *world = outbox((struct world){.has_store = true, .receive = take_a_while});
    publish_in_turn(world, 200);
    struct process *first = start(world, "concurrency=2;max-in-flight=50");
    pass(world, WEIR_SECONDS(1));
    first->frozen_until = world->now + WEIR_SECONDS(60);
    disturb_until(world, first->frozen_until);
    start(world, "concurrency=20");
    pass(world, WEIR_SECONDS(59));
    assert_empty(world);
    size_t started = world->start_count;
    pass(world, WEIR_SECONDS(20));
    assert_int_equal(world->start_count, started);
    assert_int_equal(first->stats.segments, 4);
    world_free(world);
}

static void a_run_is_not_idle_until_a_dead_process_claims_have_run_out(void **state)
{
    (void)state;
    struct world *world = outbox((struct world){.has_store = true});
    struct process *first = start(world, "");
    pass(world, WEIR_SECONDS(1));
    kill_process(first);
    publish_in_turn(world, 100);
    pass_until_ended(start(world, "until-idle=1s"), WEIR_SECONDS(60));
    assert_empty(world);
    world_free(world);
}

/* With no store each failure is nacked, often while a fetch brings its key's next messages. */
static void no_message_overtakes_one_that_is_being_nacked(void **state)
{
    (void)state;
    struct world *world = outbox((struct world){.receive = fail_at_times});
    publish_in_turn(world, 2000);
    start(world, "concurrency=20;attempts=1;backoff=10ms;outage-after=never");
    pass(world, WEIR_SECONDS(60));
    assert_empty(world);
    world_free(world);
}

static void a_stuck_key_with_a_backlog_beyond_memory_delays_no_other(void **state)
{
    (void)state;
    struct world *world = outbox((struct world){.has_store = true, .receive = fail_key_0});
    publish(world, 1000, 0);
    struct item *other = publish(world, 1, 1);
    start(world, "max-bytes=100KiB;backoff=10s");
    pass(world, WEIR_SECONDS(5));
    assert_int_equal(other->successes, 1);
    assert_int_equal(world->acked_waiting, 1000);
    world_free(world);
}

static void kills_and_faults_lose_nothing_and_keep_each_keys_order(void **state)
{
    (void)state;
    static const char options[] = "concurrency=8;attempts=100;backoff=10ms;claim-timeout=3s";
    for (uint64_t seed = 1; seed <= 5; seed++) {
        struct world *world = outbox(
            (struct world){.seed = seed, .has_store = true, .faults = 5, .receive = fail_at_times});
        struct process *fleet[] = {start(world, options), start(world, options),
                                   start(world, options)};
        for (int round = 0; round < 12; round++) {
            publish_in_turn(world, 100);
            pass(world, WEIR_MILLIS((int)random_below(&world->random, 2000)));
            struct process **victim = &fleet[random_below(&world->random, COUNT_OF(fleet))];
            kill_process(*victim);
            *victim = start(world, options);
        }
        world->faults = 0;
        pass(world, WEIR_SECONDS(30));
        assert_empty(world);
        world_free(world);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_process_that_joins_takes_its_share_and_nothing_is_repeated),
        cmocka_unit_test(a_frozen_process_starts_nothing_of_what_it_has_lost),
        cmocka_unit_test(a_run_is_not_idle_until_a_dead_process_claims_have_run_out),
        cmocka_unit_test(no_message_overtakes_one_that_is_being_nacked),
        cmocka_unit_test(a_stuck_key_with_a_backlog_beyond_memory_delays_no_other),
        cmocka_unit_test(kills_and_faults_lose_nothing_and_keep_each_keys_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
