/* The learned rate and `concurrency auto`, against receivers whose capacity steps up and down. */
#include "receivers.h"

static double learned_rate(struct world *world)
{
    return engine_stats(world->processes[0].engine)->rate_limit;
}

static void a_receiver_of_50_a_second_is_driven_just_under_its_limit(void **state)
{
    (void)state;
    const struct model receivers[] = {
        {.throttle = TOKEN_BUCKET, .burst = 5},
        {.throttle = TOKEN_BUCKET, .burst = 50},
        {.throttle = TOKEN_BUCKET, .burst = 500},
        {.throttle = TOKEN_BUCKET, .burst = 5, .retry_after = true},
        {.throttle = TOKEN_BUCKET, .burst = 50, .retry_after = true},
        {.throttle = FIXED_WINDOW},
        {.throttle = FIXED_WINDOW, .retry_after = true},
    };
    for (size_t i = 0; i < COUNT_OF(receivers); i++) {
        struct model model = receivers[i];
        model.rate = 50;
        struct world *world = model_world(&model, 5000, "");
        struct span first = run_for(world, 30);
        assert_between(first.refused, 0, 0.05);
        assert_between(first.rate, 0.85 * 50, 70);
        struct span second = run_for(world, 30);
        assert_between(second.refused, 0, 0.025);
        assert_between(second.rate, 0.88 * 50, 55);
        assert_int_equal(engine_stats(world->processes[0].engine)->retried, 0);
        world_free(world);
    }
}

static void the_pace_follows_a_limit_that_steps_up_and_down(void **state)
{
    (void)state;
    for (int i = 0; i < 4; i++) {
        struct model model = {.throttle = i < 2 ? TOKEN_BUCKET : FIXED_WINDOW,
                              .rate = 50,
                              .burst = 20,
                              .retry_after = i % 2};
        /* Where a refusal costs a second's pause, the limit is tried less often. */
        int settling = model.retry_after ? 60 : 20;
        struct world *world = model_world(&model, 30000, "");
        run_for(world, 20);
        for (int down = 0; down < 2; down++) {
            model.rate = down ? 25 : 150;
            run_for(world, settling);
            struct span settled = run_for(world, 40);
            assert_between(settled.rate / model.rate, 0.85, 1.05);
            assert_between(settled.refused, 0, 0.05);
        }
        world_free(world);
    }
}

static void
the_adaptive_rate_sleeps_until_a_refusal_and_again_once_the_limit_has_lifted(void **state)
{
    (void)state;
    struct model model = {.rate = 50, .burst = 10, .latency = WEIR_MILLIS(20)};
    struct world *world = model_world(&model, 20000, "concurrency=10");
    assert_between(run_for(world, 2).rate, 450, 510);
    assert_true(learned_rate(world) < 0);

    model.throttle = TOKEN_BUCKET;
    run_for(world, 15);
    assert_between(learned_rate(world), 45, 65);

    model.throttle = NO_THROTTLE;
    run_for(world, 15);
    assert_true(learned_rate(world) < 0);
    assert_between(run_for(world, 2).rate, 450, 510);
    world_free(world);
}

static void time_with_nothing_to_send_is_not_taken_for_a_low_limit(void **state)
{
    (void)state;
    struct model model = {.throttle = TOKEN_BUCKET, .rate = 50, .burst = 5, .latency = 1};
    struct world *world = model_world(&model, 0, "");
    for (int flood = 0; flood < 8; flood++) {
        publish(world, 130, NO_KEY);
        pass_until_safe(world, WEIR_SECONDS(4));
        pass(world, WEIR_SECONDS(600));
    }
    assert_true(model.tally.refused > 0);
    world_free(world);
}

static void a_set_rate_stays_the_ceiling(void **state)
{
    (void)state;
    struct model model = {.throttle = TOKEN_BUCKET, .rate = 20, .burst = 5};
    struct world *world = model_world(&model, 5000, "rate=40/s");
    assert_between(run_for(world, 30).rate, 0.85 * 20, 21);
    model.throttle = NO_THROTTLE;
    run_for(world, 20);
    assert_between(run_for(world, 10).rate, 39, 40.2);
    assert_true(max_starts_within(world, WEIR_SECONDS(1), NO_KEY) <= 41);
    world_free(world);
}

static void refusals_that_have_nothing_to_do_with_the_rate_do_not_stall_the_run(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 5; seed++) {
        struct model model = {.noise = 0.05, .latency = WEIR_MILLIS(50), .random = seed};
        struct world *world = model_world(&model, 12000, "concurrency=10");
        run_for(world, 30);
        assert_between(run_for(world, 30).rate, 50, 200);
        world_free(world);
    }
}

static void two_processes_that_learn_alone_still_fill_the_limit_between_them(void **state)
{
    (void)state;
    struct model model = {.throttle = TOKEN_BUCKET, .rate = 100, .burst = 20};
    struct world *world = model_world(&model, 7000, "");
    start(world, "");
    struct span both = run_for(world, 60);
    assert_between(both.rate, 85, 101);
    assert_between(both.refused, 0, 0.05);
    world_free(world);
}

static double share_of_capacity(const struct model *model, struct span span)
{
    return span.rate * to_seconds(model->latency) / (double)model->workers;
}

static void auto_fills_8_and_200_workers_at_under_twice_their_latency(void **state)
{
    (void)state;
    for (size_t workers = 8; workers <= 200; workers *= 25) {
        struct model model = {.workers = workers, .latency = WEIR_MILLIS(100)};
        struct world *world = model_world(&model, (int)workers * 220, "concurrency=auto");
        struct span span = run_for(world, 20);
        assert_between(share_of_capacity(&model, span), 0.85, 1.02);
        assert_between(span.latency, 0.9, 2);
        world_free(world);
    }
}

static void assert_settles(struct world *world, int settling, int seconds, double least_share)
{
    run_for(world, settling);
    struct span span = run_for(world, seconds);
    assert_between(share_of_capacity(world->user, span), least_share, 1.1);
    assert_between(span.latency, 0.9, 2);
}

static void auto_follows_workers_that_come_and_go_and_a_receiver_that_slows(void **state)
{
    (void)state;
    struct model model = {.workers = 16, .latency = WEIR_MILLIS(100)};
    struct world *world = model_world(&model, 25000, "concurrency=auto");
    assert_settles(world, 5, 10, 0.85);
    model.workers = 64;
    assert_settles(world, 5, 10, 0.85);
    model.workers = 8;
    assert_settles(world, 20, 10, 0.85);
    model.latency = WEIR_MILLIS(400);
    assert_settles(world, 20, 30, 0.85);
    model.latency = WEIR_MILLIS(50);
    assert_settles(world, 10, 10, 0.85);
    world_free(world);
}

static void auto_is_not_misled_by_noisy_latency(void **state)
{
    (void)state;
    for (enum latencies kind = EXPONENTIAL; kind <= LONG_TAIL; kind++) {
        struct model model = {.workers = 32, .latency = WEIR_MILLIS(100), .latencies = kind};
        struct world *world = model_world(&model, 30000, "concurrency=auto");
        assert_settles(world, 20, 60, 0.85);
        world_free(world);
    }
}

static void auto_backs_off_from_a_receiver_that_sheds_its_excess(void **state)
{
    (void)state;
    struct model model = {.workers = 16, .latency = WEIR_MILLIS(100), .sheds = true};
    struct world *world = model_world(&model, 10000, "concurrency=auto");
    struct span span = run_for(world, 60);
    assert_between(span.refused, 0, 0.02);
    assert_between(share_of_capacity(&model, span), 0.6, 1);
    world_free(world);
}

static void auto_does_not_grow_while_something_else_holds_it_back(void **state)
{
    (void)state;
    struct model model = {.latency = WEIR_MILLIS(100)};
    struct world *world = model_world(&model, 7000, "concurrency=auto;rate=100/s");
    run_for(world, 30);
    assert_between(run_for(world, 30).rate, 95, 101);
    assert_between(engine_stats(world->processes[0].engine)->concurrency, 10, 32);
    world_free(world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_receiver_of_50_a_second_is_driven_just_under_its_limit),
        cmocka_unit_test(the_pace_follows_a_limit_that_steps_up_and_down),
        cmocka_unit_test(
            the_adaptive_rate_sleeps_until_a_refusal_and_again_once_the_limit_has_lifted),
        cmocka_unit_test(time_with_nothing_to_send_is_not_taken_for_a_low_limit),
        cmocka_unit_test(a_set_rate_stays_the_ceiling),
        cmocka_unit_test(refusals_that_have_nothing_to_do_with_the_rate_do_not_stall_the_run),
        cmocka_unit_test(two_processes_that_learn_alone_still_fill_the_limit_between_them),
        cmocka_unit_test(auto_fills_8_and_200_workers_at_under_twice_their_latency),
        cmocka_unit_test(auto_follows_workers_that_come_and_go_and_a_receiver_that_slows),
        cmocka_unit_test(auto_is_not_misled_by_noisy_latency),
        cmocka_unit_test(auto_backs_off_from_a_receiver_that_sheds_its_excess),
        cmocka_unit_test(auto_does_not_grow_while_something_else_holds_it_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
