/* Retries, rejects, a busy receiver, time-outs and outages. */
#include "world.h"

/* Answers so for the items from `first` to before `end`, until that time. */
struct fault {
    int first, end;
    weir_time until;
    struct reply reply;
};

static struct reply faulty(struct world *world, struct item *item)
{
    const struct fault *fault = world->user;
    bool hit = item->index >= fault->first && item->index < fault->end && world->now < fault->until;
    return hit ? fault->reply : (struct reply){WEIR_ACK, .takes = WEIR_MILLIS(10)};
}

static struct world *world_with(struct fault *fault, enum source_shape shape, bool transactional)
{
    struct world description = {.shape = shape,
                                .ends = true,
                                .has_store = true,
                                .receive = faulty,
                                .user = fault,
                                .names_failed_message = true};
    if (transactional) {
        description.sink = (struct sink_traits){GROUP_BATCH, .transactional = true};
    }
    return world_new(description);
}

static void a_retry_backs_off_doubling_and_then_becomes_a_dead_letter(void **state)
{
    (void)state;
    struct fault fault = {0, 1, NEVER, {.verdict = (weir_verdict)7}};
    struct world *world = world_with(&fault, SHAPE_SINGLE, false);
    const struct item *item = publish(world, 1, NO_KEY);
    struct process *process = start(world, "");
    pass_until_ended(process, WEIR_SECONDS(19));
    assert_int_equal(item->starts, 5);
    for (size_t i = 1; i < 5; i++) {
        weir_duration least = WEIR_SECONDS(1 << (i - 1));
        assert_in_range(world->starts[i].at - world->starts[i - 1].at, least, least * 5 / 4);
    }
    assert_true(item->dead);
    assert_int_equal(process->stats.rejected, 1);
    assert_int_equal(process->result.status, WEIR_OK);
    assert_int_equal(world->rows[0].position, 1);
    world_free(world);
}

static void retries_draw_on_the_rate(void **state)
{
    (void)state;
    struct fault fault = {0, 5, NEVER, {.verdict = WEIR_RETRY}};
    struct world *world = world_with(&fault, SHAPE_SINGLE, false);
    publish(world, 30, NO_KEY);
    start(world, "rate=10/s; backoff=0s..0s");
    pass_until_safe(world, WEIR_SECONDS(6));
    assert_int_equal(world->start_count, 25 + 5 * 5);
    assert_true(max_starts_within(world, WEIR_SECONDS(1), NO_KEY) <= 11);
    world_free(world);
}

static void a_busy_receiver_spends_no_attempt_and_its_retry_after_is_obeyed(void **state)
{
    (void)state;
    struct fault fault = {0, 1000, 0, {WEIR_BUSY, .delay = WEIR_SECONDS(40)}};
    struct world *world = world_with(&fault, SHAPE_QUEUE, false);
    fault.until = world->now + WEIR_SECONDS(100);
    publish(world, 100, NO_KEY);
    struct process *process = start(world, "attempts=1; max-outage=10s");
    pass(world, WEIR_SECONDS(119));
    assert_int_equal(world->start_count, 10 + 1 + 1);
    assert_int_equal(process->stats.hold, WEIR_HOLD_RECEIVER);
    pass_until_safe(world, WEIR_SECONDS(60));
    for (int i = 0; i < 100; i++) {
        assert_int_equal(world->items[i].receives, 1);
        assert_int_equal(world->items[i].successes, 1);
    }
    world_free(world);
}

static void a_receiver_that_is_down_is_probed_gently_and_then_ramped_up(void **state)
{
    (void)state;
    struct fault fault = {0, 1000, 0, {WEIR_BUSY, .down = true}};
    struct world *world = world_with(&fault, SHAPE_QUEUE, false);
    fault.until = world->now + WEIR_SECONDS(600);
    publish(world, 1000, NO_KEY);
    struct process *process = start(world, "concurrency=50; attempts=1");
    pass(world, WEIR_SECONDS(600));
    assert_in_range(world->start_count, 400, 500);
    assert_true(process->stats.held <= 400);
    process->max_running = 0;
    while (process->stats.acked == 0) {
        pass(world, WEIR_MILLIS(1));
    }
    assert_true(process->max_running <= 2);
    pass_until_safe(world, WEIR_SECONDS(1));
    assert_int_equal(process->max_running, 50);
    assert_int_equal(count_dead(world), 0);
    world_free(world);
}

static void one_message_that_alone_meets_down_starts_to_spend_attempts(void **state)
{
    (void)state;
    struct fault fault = {3, 4, NEVER, {WEIR_BUSY, .down = true}};
    for (int shape = SHAPE_QUEUE; shape <= SHAPE_SINGLE; shape++) {
        struct world *world = world_with(&fault, (enum source_shape)shape, false);
        publish(world, 300, NO_KEY);
        start(world, "attempts=2");
        pass_until_safe(world, WEIR_SECONDS(20));
        assert_true(world->items[3].dead);
        assert_int_equal(count_dead(world), 1);
        world_free(world);
    }
}

static void a_429_pauses_its_key_alone_when_keys_have_rates(void **state)
{
    (void)state;
    struct fault fault = {0, 5, 0, {WEIR_BUSY, .delay = WEIR_SECONDS(30)}};
    struct world *world = world_with(&fault, SHAPE_QUEUE, false);
    fault.until = world->now + WEIR_SECONDS(1);
    publish(world, 5, 0);
    publish(world, 50, 1);
    start(world, "key-rate=100/s");
    pass(world, WEIR_SECONDS(1));
    assert_int_equal(world->items[54].successes, 1);
    size_t starts = world->start_count;
    pass(world, WEIR_SECONDS(29));
    assert_int_equal(world->start_count, starts);
    pass_until_safe(world, WEIR_SECONDS(1));
    world_free(world);
}

static void an_outage_makes_no_dead_letters_and_the_first_success_ends_it(void **state)
{
    (void)state;
    struct fault fault = {0, 1000, 0, {WEIR_RETRY, .takes = WEIR_MILLIS(5)}};
    struct world *world = world_with(&fault, SHAPE_SINGLE, false);
    fault.until = world->now + WEIR_SECONDS(3600);
    publish(world, 1000, NO_KEY);
    start(world, "");
    pass(world, WEIR_SECONDS(3600));
    assert_true(logged(world, "looks like an outage"));
    assert_true(world->start_count < 2200);
    pass_until_safe(world, WEIR_SECONDS(8));
    assert_int_equal(count_dead(world), 0);
    world_free(world);
}

static void max_outage_ends_the_run_with_nothing_lost(void **state)
{
    (void)state;
    struct fault fault = {20, 100, NEVER, {.verdict = WEIR_RETRY}};
    struct world *world = world_with(&fault, SHAPE_SINGLE, false);
    publish(world, 100, NO_KEY);
    struct process *process = start(world, "max-outage=5min");
    assert_true(pass_until_ended(process, WEIR_SECONDS(303)) >= WEIR_SECONDS(300));
    assert_int_equal(process->result.status, WEIR_TIMEOUT);
    assert_non_null(strstr(process->result.message, "max-outage"));
    assert_int_equal(world->rows[0].position, 20);
    assert_int_equal(count_dead(world), 0);
    world_free(world);
}

static void a_stretch_of_bad_messages_is_not_taken_for_an_endless_outage(void **state)
{
    (void)state;
    struct fault fault = {0, 60, NEVER, {.verdict = WEIR_RETRY}};
    for (int kind = 0; kind < 3; kind++) {
        struct world *world = world_with(&fault, kind == 0 ? SHAPE_QUEUE : SHAPE_SINGLE, kind == 2);
        publish(world, 3000, NO_KEY);
        start(world, "attempts=1");
        pass_until_safe(world, WEIR_SECONDS(kind == 0 ? 200 : 35));
        assert_int_equal(count_dead(world), 60);
        world_free(world);
    }
}

static void rejects_never_count_as_an_outage(void **state)
{
    (void)state;
    struct fault fault = {0, 100, NEVER, {.verdict = WEIR_REJECT}};
    struct world *world = world_with(&fault, SHAPE_SINGLE, false);
    publish(world, 100, NO_KEY);
    pass_until_ended(start(world, ""), WEIR_SECONDS(1));
    assert_int_equal(count_dead(world), 100);
    assert_int_equal(world->start_count, 100);
    world_free(world);
}

static struct reply busy_once_and_then_rejecting(struct world *world, struct item *item)
{
    (void)item;
    return (struct reply){world->start_count == 1 ? WEIR_BUSY : WEIR_REJECT,
                          .takes = WEIR_MILLIS(10)};
}

static void rejects_let_a_learned_rate_recover(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){
        .shape = SHAPE_SINGLE, .ends = true, .receive = busy_once_and_then_rejecting});
    publish(world, 5000, NO_KEY);
    pass_until_ended(start(world, ""), WEIR_SECONDS(30));
    world_free(world);
}

static void one_message_coming_again_and_again_is_no_outage(void **state)
{
    (void)state;
    struct fault fault = {0, 1, NEVER, {.verdict = WEIR_RETRY}};
    struct world *world = world_new((struct world){.receive = faulty, .user = &fault});
    const struct item *item = publish(world, 1, NO_KEY);
    start(world, "");
    pass(world, WEIR_SECONDS(900));
    assert_in_range(item->receives, 18, 25); /* after 1, 2, 4 ... and then about 60 seconds */
    assert_int_equal(item->starts, item->receives);
    world_free(world);
}

static void a_timed_out_handler_keeps_its_slot_and_its_keys_turn(void **state)
{
    (void)state;
    struct fault fault = {0, 1, 0, {WEIR_RETRY, .takes = WEIR_SECONDS(100)}};
    struct world *world = world_with(&fault, SHAPE_SINGLE, false);
    fault.until = world->now + WEIR_SECONDS(1);
    publish(world, 2, 0);
    struct process *process = start(world, "timeout=10s");
    pass(world, WEIR_SECONDS(99));
    assert_int_equal(world->start_count, 1);
    assert_int_equal(process->stats.running, 1);
    pass_until_safe(world, WEIR_SECONDS(3));
    assert_true(logged(world, "line 1 failed (attempt 1 of 5"));
    assert_true(logged(world, "timed out after 10s"));
    world_free(world);
}

static void with_nowhere_for_a_reject_a_file_goes_on_and_a_table_halts(void **state)
{
    (void)state;
    struct fault fault = {40, 41, NEVER, {.verdict = WEIR_REJECT}};
    for (int shape = SHAPE_SINGLE; shape <= SHAPE_HASHED; shape++) {
        struct world *world = world_with(&fault, (enum source_shape)shape, false);
        publish(world, 500, NO_KEY);
        struct process *process = start(world, "dead-letter=none");
        pass_until_ended(process, WEIR_SECONDS(5));
        assert_int_equal(world->rows[0].position, shape == SHAPE_SINGLE ? 500 : 40);
        assert_true(
            logged(world, shape == SHAPE_SINGLE ? "line 41 is rejected" : "halts at message 40"));
        assert_int_equal(process->result.status == WEIR_OK, shape == SHAPE_SINGLE);
        world_free(world);
    }
}

static void a_keys_later_messages_park_behind_its_dead_letter_up_to_a_limit(void **state)
{
    (void)state;
    struct fault fault = {0, 1, NEVER, {.verdict = WEIR_REJECT}};
    for (int transactional = 0; transactional < 2; transactional++) {
        struct world *world = world_with(&fault, SHAPE_SINGLE, transactional);
        world->old_store = true;
        publish(world, 500, 0);
        publish(world, 5, NO_KEY);
        pass_until_ended(start(world, ""), WEIR_SECONDS(5));
        assert_int_equal(count_dead(world), 500);

        publish(world, 700, 0);
        struct process *process = start(world, "");
        pass(world, WEIR_SECONDS(30));
        assert_int_equal(count_dead(world), 1 + MAX_PARKED_LETTERS);
        assert_true(logged(world, "no room for more messages of key \"k0\""));
        assert_int_equal(process->stats.hold, WEIR_HOLD_KEY);

        for (int i = 0; i < world->count; i++) { /* as `dead retry` would */
            world->items[i].successes += world->items[i].dead;
            world->items[i].dead = false;
        }
        pass_until_ended(process, WEIR_SECONDS(10));
        assert_int_equal(count_dead(world), 0);
        assert_int_equal(world->items[world->count - 1].successes, 1);
        world_free(world);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_retry_backs_off_doubling_and_then_becomes_a_dead_letter),
        cmocka_unit_test(retries_draw_on_the_rate),
        cmocka_unit_test(a_busy_receiver_spends_no_attempt_and_its_retry_after_is_obeyed),
        cmocka_unit_test(a_receiver_that_is_down_is_probed_gently_and_then_ramped_up),
        cmocka_unit_test(one_message_that_alone_meets_down_starts_to_spend_attempts),
        cmocka_unit_test(a_429_pauses_its_key_alone_when_keys_have_rates),
        cmocka_unit_test(an_outage_makes_no_dead_letters_and_the_first_success_ends_it),
        cmocka_unit_test(max_outage_ends_the_run_with_nothing_lost),
        cmocka_unit_test(a_stretch_of_bad_messages_is_not_taken_for_an_endless_outage),
        cmocka_unit_test(rejects_never_count_as_an_outage),
        cmocka_unit_test(rejects_let_a_learned_rate_recover),
        cmocka_unit_test(one_message_coming_again_and_again_is_no_outage),
        cmocka_unit_test(a_timed_out_handler_keeps_its_slot_and_its_keys_turn),
        cmocka_unit_test(with_nowhere_for_a_reject_a_file_goes_on_and_a_table_halts),
        cmocka_unit_test(a_keys_later_messages_park_behind_its_dead_letter_up_to_a_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
