/* How a run ends, or rightly goes on, when a part of the world has failed. */
#include "world.h"

/* The first starts of a test get the replies of a script, which ends with a verdict of 0. The rest
 * succeed, in as long as that last reply says. */
static struct reply scripted(struct world *world, struct item *item)
{
    const struct reply *reply = world->user;
    (void)item;
    for (size_t i = 1; i < world->start_count && reply->verdict != 0; i++) {
        reply++;
    }
    return reply->verdict != 0 ? *reply : (struct reply){WEIR_ACK, .takes = reply->takes};
}

static struct world *world_with(struct world description, struct reply *script)
{
    description.receive = scripted;
    description.user = script;
    return world_new(description);
}

static const struct world file = {.shape = SHAPE_SINGLE, .ends = true, .has_store = true};
static const struct world topic = {.shape = SHAPE_PARTITIONED, .segments = 2};

static void a_halted_partition_takes_nothing_from_a_queue_that_it_shares(void **state)
{
    (void)state;
    struct reply script[] = {
        {WEIR_REJECT, .takes = WEIR_SECONDS(1)}, {WEIR_BUSY, .takes = WEIR_SECONDS(2)}, {0}};
    struct world *world = world_with(topic, script);
    publish(world, 1, 0)->body = "{\"tenant\":\"a\"}";
    publish(world, 1, 0)->body = "{\"tenant\":\"b\"}";
    world->items[1].previous = -1;
    start(world, "key=/tenant");
    pass(world, WEIR_MILLIS(500));
    for (int key = 1; key < 9; key++) {
        publish(world, 1, key)->body = "{\"tenant\":\"b\"}";
    }
    pass(world, WEIR_SECONDS(10));
    const struct row *healthy =
        &world->rows[journal_owns(world, world->rows[0].range, world->items)];
    assert_int_equal(healthy->position, world->count);
    world_free(world);
}

static void until_idle_ends_a_run_with_a_halted_segment_and_says_so(void **state)
{
    (void)state;
    struct world *world = world_with(topic, (struct reply[]){{.verdict = WEIR_REJECT}, {0}});
    for (int key = 0; key < 8; key++) {
        publish(world, 1, key);
    }
    struct process *process = start(world, "until-idle=2s");
    assert_true(pass_until_ended(process, WEIR_SECONDS(3)) >= WEIR_SECONDS(2));
    assert_non_null(strstr(process->result.message, "halted at message"));
    world_free(world);
}

static void
one_refusal_is_no_outage_however_long_the_next_delivery_takes_to_come_or_end(void **state)
{
    (void)state;
    for (int slow = 0; slow < 2; slow++) {
        struct reply script[] = {{.verdict = WEIR_BUSY}, {.takes = WEIR_SECONDS(60) * slow}};
        struct world *world = world_with(file, script);
        publish(world, 3, NO_KEY);
        struct process *process =
            start(world, slow ? "max-outage=30s; concurrency=1" : "max-outage=30s; rate=1/min");
        pass_until_ended(process, WEIR_SECONDS(200));
        assert_int_equal(process->result.status, WEIR_OK);
        world_free(world);
    }
}

static void a_failed_write_is_forgotten_once_transactions_commit(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){
        .shape = SHAPE_SINGLE, .has_store = true, .sink = {GROUP_BATCH, .transactional = true}});
    struct process *process = start(world, "filter=/do=ship; max-outage=30s");
    pass(world, WEIR_SECONDS(5));
    world->store_down = true;
    publish(world, 1, NO_KEY)->body = "{\"do\":\"skip\"}";
    pass(world, WEIR_SECONDS(2));
    world->store_down = false;
    for (int i = 0; i < 60; i++) {
        publish(world, 1, NO_KEY)->body = "{\"do\":\"ship\"}";
        pass(world, WEIR_SECONDS(1));
    }
    assert_true(process->stats.ready);
    world_free(world);
}

static void a_failed_write_is_forgotten_once_another_has_the_segment(void **state)
{
    (void)state;
    struct world *world = world_with((struct world){.shape = SHAPE_SINGLE, .has_store = true},
                                     (struct reply[]){{.takes = WEIR_SECONDS(1)}});
    publish(world, 1, NO_KEY);
    struct process *process = start(world, "max-outage=1min");
    pass(world, WEIR_MILLIS(500));
    world->store_down = true;
    pass(world, WEIR_SECONDS(15));
    process->frozen_until = world->now + WEIR_SECONDS(2);
    world->store_down = false;
    start(world, "");
    pass(world, WEIR_SECONDS(120));
    assert_true(process->stats.ready);
    world_free(world);
}

static void a_run_fails_if_its_last_position_was_not_stored(void **state)
{
    (void)state;
    struct world *world = world_with(file, (struct reply[]){{.takes = WEIR_SECONDS(1)}});
    publish(world, 5, NO_KEY);
    struct process *process = start(world, "");
    pass(world, WEIR_MILLIS(500));
    world->store_down = true;
    pass_until_ended(process, WEIR_SECONDS(25));
    assert_non_null(strstr(process->result.message, "the last position could not be stored"));
    world_free(world);
}

static void a_stop_hands_back_a_letter_that_the_store_would_not_take(void **state)
{
    (void)state;
    struct world *world = world_with(
        (struct world){.has_store = true, .store_down = true, .visibility = WEIR_SECONDS(600)},
        (struct reply[]){{.verdict = WEIR_REJECT}, {0}});
    const struct item *item = publish(world, 1, NO_KEY);
    struct process *process = start(world, "");
    pass(world, WEIR_SECONDS(2));
    stop(process);
    pass_until_ended(process, WEIR_SECONDS(23));
    assert_true(item->nacked);
    assert_non_null(strstr(process->result.message, "the store is down"));
    world_free(world);
}

static enum outcome nothing_settles(struct world *world, enum settlement_kind kind,
                                    struct item *item)
{
    (void)world;
    (void)kind;
    (void)item;
    return OUTCOME_AGAIN;
}

static void a_stop_fails_if_the_broker_would_not_take_messages_back(void **state)
{
    (void)state;
    struct world *world =
        world_with((struct world){.meddle = nothing_settles, .visibility = WEIR_SECONDS(600)},
                   (struct reply[]){{WEIR_BUSY, .delay = WEIR_SECONDS(100)}, {0}});
    publish(world, 1, NO_KEY);
    struct process *process = start(world, "");
    pass(world, WEIR_SECONDS(2));
    stop(process);
    pass_until_ended(process, WEIR_SECONDS(23));
    assert_non_null(strstr(process->result.message, "1 message could not be handed back"));
    world_free(world);
}

static enum outcome first_lease_is_gone(struct world *world, enum settlement_kind kind,
                                        struct item *item)
{
    (void)world;
    return kind == SETTLE_RENEW && item->receives == 1 ? OUTCOME_FENCED : OUTCOME_DONE;
}

static void a_handler_that_gives_up_on_a_lost_lease_is_not_blamed(void **state)
{
    (void)state;
    struct world *world = world_with((struct world){.meddle = first_lease_is_gone,
                                                    .has_store = true,
                                                    .visibility = WEIR_SECONDS(4)},
                                     (struct reply[]){{WEIR_RETRY, .takes = WEIR_SECONDS(3)}, {0}});
    const struct item *item = publish(world, 1, NO_KEY);
    start(world, "attempts=1");
    pass(world, WEIR_SECONDS(10));
    assert_false(item->dead);
    assert_int_equal(item->successes, 1);
    world_free(world);
}

static void messages_behind_a_slow_key_do_not_keep_a_rate_from_fetching(void **state)
{
    (void)state;
    struct world *world = world_with((struct world){.fifo = true, .visibility = WEIR_SECONDS(300)},
                                     (struct reply[]){{WEIR_ACK, .takes = WEIR_SECONDS(60)}, {0}});
    publish(world, 2, 0);
    for (int key = 1; key < 60; key++) {
        publish(world, 1, key);
    }
    start(world, "rate=2/s burst 2");
    pass(world, WEIR_SECONDS(25));
    assert_in_range(world->start_count, 50, 52);
    world_free(world);
}

static void a_stream_has_not_ended_while_a_lost_segment_has_messages_to_come(void **state)
{
    (void)state;
    struct world *world = world_with(file, (struct reply[]){{.verdict = WEIR_RETRY}, {0}});
    world->stream = true;
    publish(world, 1, NO_KEY);
    struct process *process = start(world, "backoff=60s..60s");
    engine_request(process->engine, 100);
    pass(world, WEIR_SECONDS(1));
    world->store_down = true;
    for (int i = 0; i < 15000; i++) {
        pass(world, WEIR_MILLIS(1));
        assert_false(engine_exhausted(process->engine));
    }
    world_free(world);
}

static void until_idle_waits_for_a_fetch_that_is_slow_to_bring_its_messages(void **state)
{
    (void)state;
    for (enum source_shape shape = SHAPE_QUEUE; shape <= SHAPE_SINGLE; shape++) {
        struct world *world = world_new((struct world){.shape = shape});
        struct process *process = start(world, "until-idle=2s; poll-time=1s");
        pass(world, WEIR_MILLIS(1400));
        world->download = WEIR_SECONDS(3);
        const struct item *item = publish(world, 1, NO_KEY);
        pass_until_ended(process, WEIR_SECONDS(20));
        assert_int_equal(item->successes, 1);
        assert_int_equal(process->result.status, WEIR_OK);
        world_free(world);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_halted_partition_takes_nothing_from_a_queue_that_it_shares),
        cmocka_unit_test(until_idle_ends_a_run_with_a_halted_segment_and_says_so),
        cmocka_unit_test(
            one_refusal_is_no_outage_however_long_the_next_delivery_takes_to_come_or_end),
        cmocka_unit_test(until_idle_waits_for_a_fetch_that_is_slow_to_bring_its_messages),
        cmocka_unit_test(a_failed_write_is_forgotten_once_transactions_commit),
        cmocka_unit_test(a_failed_write_is_forgotten_once_another_has_the_segment),
        cmocka_unit_test(a_run_fails_if_its_last_position_was_not_stored),
        cmocka_unit_test(a_stop_hands_back_a_letter_that_the_store_would_not_take),
        cmocka_unit_test(a_stop_fails_if_the_broker_would_not_take_messages_back),
        cmocka_unit_test(a_handler_that_gives_up_on_a_lost_lease_is_not_blamed),
        cmocka_unit_test(messages_behind_a_slow_key_do_not_keep_a_rate_from_fetching),
        cmocka_unit_test(a_stream_has_not_ended_while_a_lost_segment_has_messages_to_come),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
