/* Pauses of a consumer and of a limit key, and the end of a wait that the receiver asked for. */
#include "world.h"

#define MESSAGES 3000
#define ACME 0

static struct reply as_told(struct world *world, struct item *item)
{
    const struct reply *reply = world->user;
    if (reply && reply->verdict != 0 && item->key == ACME) {
        return *reply;
    }
    return (struct reply){WEIR_ACK, .takes = WEIR_MILLIS(20 + item->index % 7 * 30)};
}

static struct world *world_of(enum source_shape shape, bool has_store, struct reply *acmes)
{
    struct world *world = world_new((struct world){.shape = shape,
                                                   .segments = shape >= SHAPE_HASHED ? 4 : 0,
                                                   .has_store = has_store,
                                                   .receive = as_told,
                                                   .user = acmes,
                                                   .capacity = MESSAGES});
    for (int i = 0; i < MESSAGES; i++) {
        publish(world, 1, i % 4 == 0 ? ACME : 1 + i % 99);
    }
    return world;
}

static void assert_each_succeeds_once(struct world *world)
{
    pass_until_safe(world, WEIR_SECONDS(600));
    pass(world, WEIR_SECONDS(200));
    for (int i = 0; i < world->count; i++) {
        assert_int_equal(world->items[i].successes, 1);
    }
}

static void a_paused_consumer_holds_and_fetches_nothing_and_then_repeats_nothing(void **state)
{
    (void)state;
    for (enum source_shape shape = SHAPE_QUEUE; shape <= SHAPE_PARTITIONED; shape++) {
        struct world *world = world_of(shape, true, NULL);
        struct process *process = start(world, "order=key; until-idle=5s; max-outage=1s");
        pass(world, WEIR_SECONDS(2));
        size_t started = world->start_count;
        assert_true(started > 0 && process->stats.held > process->stats.running);
        set_paused(process, true, NO_KEY);
        pass(world, WEIR_SECONDS(1));
        unsigned fetches = world->fetches;
        assert_int_equal(process->stats.held, 0);

        pass(world, WEIR_SECONDS(600));
        assert_true(process->engine && process->stats.ready && process->stats.paused);
        assert_int_equal(process->stats.hold, WEIR_HOLD_PAUSE);
        assert_int_equal(world->start_count, started);
        assert_int_equal(world->fetches, fetches);
        set_paused(process, false, NO_KEY);
        assert_each_succeeds_once(world);
        world_free(world);
    }
}

static void a_log_without_a_store_keeps_what_it_has_read(void **state)
{
    (void)state;
    for (enum source_shape shape = SHAPE_SINGLE; shape <= SHAPE_PARTITIONED; shape += 2) {
        struct world *world = world_of(shape, false, NULL);
        struct process *process = start(world, "");
        pass(world, WEIR_SECONDS(2));
        size_t started = world->start_count;
        set_paused(process, true, NO_KEY);
        pass(world, WEIR_SECONDS(60));
        assert_int_equal(world->start_count, started);
        set_paused(process, false, NO_KEY);
        assert_each_succeeds_once(world);
        world_free(world);
    }
}

static void a_delivery_that_outlasts_the_pause_holds_up_no_other(void **state)
{
    (void)state;
    struct reply acmes = {WEIR_ACK, .takes = WEIR_SECONDS(200)};
    struct world *world = world_of(SHAPE_SINGLE, true, &acmes);
    struct process *process = start(world, "");
    pass(world, WEIR_SECONDS(1));
    set_paused(process, true, NO_KEY);
    pass(world, WEIR_SECONDS(5));
    size_t started = world->start_count;
    set_paused(process, false, NO_KEY);
    pass(world, WEIR_SECONDS(1));
    assert_true(world->start_count > started + 50);
    world_free(world);
}

static void the_open_polls_of_a_paused_fleet_do_not_use_up_a_messages_receives(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.shape = SHAPE_QUEUE, .max_receives = 2});
    for (int i = 0; i < MAX_PROCESSES; i++) {
        start(world, "");
    }
    pass(world, WEIR_SECONDS(1));
    for (int i = 0; i < MAX_PROCESSES; i++) {
        set_paused(&world->processes[i], true, NO_KEY);
    }
    pass(world, WEIR_SECONDS(1));
    const struct item *late = publish(world, 1, NO_KEY);
    pass(world, WEIR_SECONDS(60));
    assert_int_equal(late->receives, 1);
    set_paused(&world->processes[0], false, NO_KEY);
    pass(world, WEIR_SECONDS(1));
    assert_int_equal(late->successes, 1);
    world_free(world);
}

static void time_paused_counts_for_neither_retry_for_nor_max_outage(void **state)
{
    (void)state;
    for (int key = NO_KEY; key <= ACME; key++) {
        struct reply acmes = {.verdict = WEIR_RETRY};
        struct world *world = world_of(SHAPE_SINGLE, true, &acmes);
        struct process *process = start(world, "retry-for=60s; backoff=2s; max-outage=100s");
        pass(world, WEIR_SECONDS(10));
        set_paused(process, true, key);
        pass(world, WEIR_SECONDS(3600));
        set_paused(process, false, NO_KEY);
        pass(world, WEIR_SECONDS(40));
        assert_int_equal(count_dead(world), 0);
        pass(world, WEIR_SECONDS(30));
        assert_true(world->items[0].dead);
        world_free(world);
    }
}

static void an_outage_that_a_pause_interrupts_has_its_whole_time_again(void **state)
{
    (void)state;
    struct reply down = {WEIR_BUSY, .down = true};
    struct world *world = world_new((struct world){
        .shape = SHAPE_SINGLE, .has_store = true, .receive = as_told, .user = &down});
    publish(world, 20, ACME);
    struct process *process = start(world, "max-outage=30s");
    pass(world, WEIR_SECONDS(20));
    set_paused(process, true, NO_KEY);
    pass(world, WEIR_SECONDS(600));
    set_paused(process, false, NO_KEY);
    assert_in_range(pass_until_ended(process, WEIR_SECONDS(40)), WEIR_SECONDS(30),
                    WEIR_SECONDS(40));
    world_free(world);
}

static void a_paused_key_delays_no_other_whatever_its_backlog(void **state)
{
    (void)state;
    static const char *const options[] = {"max-bytes=128KiB", "max-bytes=128KiB; order=none",
                                          "max-bytes=128KiB; key-rate=1000/s",
                                          "max-bytes=128KiB; max-waiting-bytes=1GiB"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        struct world *world = world_of(i < 3 ? SHAPE_SINGLE : SHAPE_QUEUE, true, NULL);
        struct process *process = start(world, options[i]);
        set_paused(process, true, ACME);
        pass(world, WEIR_SECONDS(60));
        for (int at = 0; at < world->count; at++) {
            assert_int_equal(world->items[at].starts, world->items[at].key == ACME ? 0 : 1);
        }
        assert_int_equal(world->waiting, MESSAGES / 4);
        assert_int_equal(process->stats.held, 0);
        uint64_t leases = world->leases;
        pass(world, WEIR_SECONDS(60));
        assert_int_equal(world->leases, leases);

        set_paused(process, false, NO_KEY);
        pass(world, WEIR_SECONDS(1));
        assert_true(process->stats.acked > MESSAGES - MESSAGES / 4);
        assert_each_succeeds_once(world);
        world_free(world);
    }
}

static void without_a_store_a_queue_takes_a_paused_keys_excess_back(void **state)
{
    (void)state;
    static const struct {
        uint32_t max_receives;
        const char *options;
        bool others_flow;
    } cases[] = {{0, "max-bytes=128KiB", true},
                 {0, "max-bytes=128KiB; order=key", true},
                 {100, "max-bytes=128KiB; overflow=defer", true},
                 {2, "max-bytes=128KiB", false}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct world *world = world_of(SHAPE_QUEUE, false, NULL);
        world->max_receives = cases[i].max_receives;
        struct process *process = start(world, cases[i].options);
        set_paused(process, true, ACME);
        pass(world, WEIR_SECONDS(200));
        assert_int_equal(process->stats.acked == MESSAGES - MESSAGES / 4, cases[i].others_flow);
        set_paused(process, false, NO_KEY);
        assert_each_succeeds_once(world);
        world_free(world);
    }
}

static void a_resume_ends_the_wait_that_the_receiver_asked_for(void **state)
{
    (void)state;
    struct reply acmes = {WEIR_BUSY, .delay = WEIR_SECONDS(86400)};
    struct world *world = world_of(SHAPE_QUEUE, false, &acmes);
    struct process *process = start(world, "rate=500/s");
    pass(world, WEIR_SECONDS(60));
    assert_in_range(world->start_count, 1, 20);
    acmes.verdict = 0;
    engine_end_wait(process->engine, bytes_of(""), world->now);
    poke(process);
    assert_each_succeeds_once(world);
    world_free(world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_paused_consumer_holds_and_fetches_nothing_and_then_repeats_nothing),
        cmocka_unit_test(a_log_without_a_store_keeps_what_it_has_read),
        cmocka_unit_test(a_delivery_that_outlasts_the_pause_holds_up_no_other),
        cmocka_unit_test(the_open_polls_of_a_paused_fleet_do_not_use_up_a_messages_receives),
        cmocka_unit_test(time_paused_counts_for_neither_retry_for_nor_max_outage),
        cmocka_unit_test(an_outage_that_a_pause_interrupts_has_its_whole_time_again),
        cmocka_unit_test(a_paused_key_delays_no_other_whatever_its_backlog),
        cmocka_unit_test(without_a_store_a_queue_takes_a_paused_keys_excess_back),
        cmocka_unit_test(a_resume_ends_the_wait_that_the_receiver_asked_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
