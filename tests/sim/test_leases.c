/* A queue's leases, acknowledgements and nacks, and stopping. */
#include "world.h"

static struct reply as_told(struct world *world, struct item *item)
{
    (void)item;
    return *(const struct reply *)world->user;
}

static struct world *queue_with(struct world description, struct reply *reply)
{
    description.receive = as_told;
    description.user = reply;
    return world_new(description);
}

static void assert_each_came_once_and_is_deleted(const struct world *world)
{
    for (int i = 0; i < world->count; i++) {
        assert_int_equal(world->items[i].receives, 1);
        assert_true(world->items[i].deleted);
    }
}

static enum outcome first_is_stale_and_second_is_flaky(struct world *world,
                                                       enum settlement_kind kind, struct item *item)
{
    (void)kind;
    if (item->index == 0 && item->receives == 1) {
        return OUTCOME_FENCED;
    }
    return item->index == 1 && world->settlements < 4 ? OUTCOME_AGAIN : OUTCOME_DONE;
}

static void each_failed_delete_is_retried_or_reported(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.meddle = first_is_stale_and_second_is_flaky});
    publish(world, 10, NO_KEY);
    struct process *process = start(world, "");
    pass(world, WEIR_SECONDS(5));
    assert_false(world->items[0].deleted);
    assert_true(world->items[1].deleted);
    assert_int_equal(process->stats.lost_leases, 1);
    assert_true(logged(world, "message 0 was handled but not acknowledged"));
    world_free(world);
}

static enum outcome no_delete_works(struct world *world, enum settlement_kind kind,
                                    struct item *item)
{
    (void)world;
    (void)item;
    return kind == SETTLE_ACK ? OUTCOME_AGAIN : OUTCOME_DONE;
}

static void a_stop_confirms_buffered_acknowledgements_or_counts_them(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){0});
    publish(world, 15, NO_KEY);
    struct process *process = start(world, "poll-time=1s");
    pass_until_safe(world, WEIR_SECONDS(1));
    assert_false(world->items[14].deleted);
    stop(process);
    pass_until_ended(process, WEIR_SECONDS(2));
    assert_int_equal(process->result.status, WEIR_OK);
    assert_each_came_once_and_is_deleted(world);

    world->meddle = no_delete_works;
    publish(world, 15, NO_KEY);
    process = start(world, "stop-timeout=3s");
    pass_until_safe(world, WEIR_SECONDS(1));
    stop(process);
    pass_until_ended(process, WEIR_SECONDS(6));
    assert_non_null(strstr(process->result.message, "15 acknowledgements were not confirmed"));
    world_free(world);
}

static void a_lease_is_renewed_until_the_delete_is_confirmed_and_fetching_stops(void **state)
{
    (void)state;
    struct world *world =
        world_new((struct world){.meddle = no_delete_works, .visibility = WEIR_SECONDS(4)});
    publish(world, 5000, NO_KEY);
    struct process *process = start(world, "");
    pass(world, WEIR_SECONDS(20));
    assert_in_range(process->stats.held, 100, 1000);
    assert_false(process->stats.ready);
    world->meddle = NULL;
    pass(world, WEIR_SECONDS(20));
    assert_each_came_once_and_is_deleted(world);
    world_free(world);
}

static void acknowledgements_do_not_linger_while_their_memory_is_needed(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){0});
    publish(world, 100, NO_KEY);
    start(world, "max-bytes=1KiB");
    pass_until_safe(world, WEIR_SECONDS(1));
    world_free(world);
}

static void what_a_poll_brings_after_the_stop_is_handed_back(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){0});
    struct process *process = start(world, "");
    pass(world, WEIR_SECONDS(1));
    stop(process);
    pass(world, WEIR_SECONDS(1));
    const struct item *late = publish(world, 1, NO_KEY);
    pass_until_ended(process, WEIR_MILLIS(10));
    assert_int_equal(late->receives, 1);
    assert_int_equal(late->starts, 0);
    assert_true(late->hidden_until <= world->now);
    assert_int_equal(process->result.status, WEIR_OK);
    world_free(world);
}

static void a_stop_with_no_time_cancels_the_open_poll_without_an_error(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){0});
    struct process *process = start(world, "stop-timeout=0s");
    pass(world, WEIR_SECONDS(1));
    stop(process);
    pass_until_ended(process, WEIR_MILLIS(10));
    assert_int_equal(process->result.status, WEIR_OK);
    world_free(world);
}

static void a_stop_finishes_what_runs_and_at_its_deadline_hands_back_the_rest(void **state)
{
    (void)state;
    for (int late = 0; late < 2; late++) {
        struct reply reply = {WEIR_ACK, .takes = WEIR_SECONDS(late ? 100 : 15)};
        struct world *world = queue_with((struct world){.visibility = WEIR_SECONDS(4)}, &reply);
        publish(world, 20, NO_KEY);
        struct process *process = start(world, "concurrency=5; max-in-flight=20");
        pass(world, WEIR_SECONDS(1));
        stop(process);
        pass(world, WEIR_MILLIS(10));
        assert_true(world->items[19].nacked);
        pass_until_ended(process, WEIR_SECONDS(21));
        assert_int_equal(process->result.status, late ? WEIR_TIMEOUT : WEIR_OK);
        assert_int_equal(process->stats.lost_leases, 0);
        for (int i = 0; i < 20; i++) {
            assert_int_equal(world->items[i].deleted, i < 5 && !late);
            assert_true(world->items[i].hidden_until <= world->now);
        }
        world_free(world);
    }
}

static void failed_fetches_return_their_permits_and_back_off(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.fetch_failure = WEIR_TIMEOUT});
    publish(world, 10, NO_KEY);
    struct process *process = start(world, "concurrency=40; mode=fixed-high-throughput");
    pass(world, WEIR_SECONDS(30));
    assert_in_range(world->fetches, 10, 18);
    assert_int_equal(process->permits, process->asking);
    assert_int_equal(process->stats.hold, WEIR_HOLD_FETCH);
    world->fetch_failure = WEIR_OK;
    pass_until_safe(world, WEIR_SECONDS(6));

    world->fetch_failure = WEIR_DENIED;
    pass_until_ended(process, WEIR_SECONDS(21));
    assert_int_equal(process->result.status, WEIR_DENIED);
    world_free(world);
}

static void groups_run_side_by_side_each_in_order(void **state)
{
    (void)state;
    struct reply reply = {WEIR_ACK, .takes = WEIR_SECONDS(1)};
    struct world *world = queue_with((struct world){.fifo = true}, &reply);
    publish(world, 3, 0);
    publish(world, 2, 1);
    start(world, "");
    assert_in_range(pass_until_safe(world, WEIR_SECONDS(4)), WEIR_SECONDS(3), WEIR_MILLIS(3010));
    world_free(world);
}

static void a_reply_full_of_one_group_leaves_room_for_the_others(void **state)
{
    (void)state;
    struct reply reply = {WEIR_ACK, .takes = WEIR_SECONDS(1)};
    struct world *world = queue_with((struct world){.fifo = true}, &reply);
    for (int key = 0; key < 8; key++) {
        publish(world, 10, key);
    }
    start(world, "");
    pass_until_safe(world, WEIR_SECONDS(12));
    world_free(world);
}

static struct reply second_fails_once(struct world *world, struct item *item)
{
    (void)world;
    return (struct reply){item->index == 1 && item->starts == 1 ? WEIR_RETRY : WEIR_ACK,
                          .takes = WEIR_MILLIS(10)};
}

static void a_failed_message_goes_back_with_its_groups_successors(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.fifo = true, .receive = second_fails_once});
    publish(world, 4, 0);
    publish(world, 2, 1);
    start(world, "");
    pass(world, WEIR_MILLIS(500));
    assert_true(world->items[3].nacked);
    assert_int_equal(world->items[3].starts, 0);
    assert_true(world->items[5].deleted);
    pass_until_safe(world, WEIR_SECONDS(1));
    world_free(world);
}

static void no_renewal_shortens_a_lease_and_none_is_missed(void **state)
{
    (void)state;
    struct reply reply = {WEIR_ACK, .takes = WEIR_SECONDS(400)};
    struct world *world = queue_with((struct world){.visibility = WEIR_SECONDS(300)}, &reply);
    publish(world, 2000, NO_KEY);
    start(world, "concurrency=2000; max-in-flight=2000; timeout=1h");
    pass(world, WEIR_SECONDS(402));
    assert_each_came_once_and_is_deleted(world);
    assert_int_equal(world->settlements, 200 * 3);
    world_free(world);
}

static void a_hand_back_waits_for_a_renewal_under_way(void **state)
{
    (void)state;
    struct reply reply = {WEIR_RETRY, .takes = WEIR_MILLIS(5010), .delay = WEIR_SECONDS(60)};
    for (uint64_t seed = 0; seed < 20; seed++) {
        struct world *world = queue_with((struct world){.visibility = WEIR_SECONDS(10),
                                                        .latency = WEIR_MILLIS(100),
                                                        .seed = seed,
                                                        .jitter = true},
                                         &reply);
        const struct item *item = publish(world, 1, NO_KEY);
        start(world, "");
        pass(world, WEIR_SECONDS(60));
        assert_int_equal(item->receives, 1);
        assert_true(item->nacked);
        world_free(world);
    }
}

static void a_hung_handler_loses_its_lease_at_the_brokers_limit_and_it_is_said_once(void **state)
{
    (void)state;
    struct reply reply = {WEIR_ACK, .takes = WEIR_SECONDS(20 * 3600)};
    struct world *world = queue_with((struct world){.visibility = WEIR_SECONDS(700)}, &reply);
    const struct item *item = publish(world, 1, NO_KEY);
    struct process *process = start(world, "concurrency=1");
    pass(world, WEIR_SECONDS(12 * 3600 - 10));
    assert_true(item->hidden_until > world->now);
    assert_int_equal(process->stats.lost_leases, 0);
    pass(world, WEIR_SECONDS(3600));
    assert_int_equal(process->stats.lost_leases, 1);
    assert_int_equal(process->running, 1);
    world_free(world);
}

static void waiting_messages_are_renewed_too(void **state)
{
    (void)state;
    struct reply reply = {WEIR_ACK, .takes = WEIR_SECONDS(5)};
    struct world *world = queue_with((struct world){.visibility = WEIR_SECONDS(10)}, &reply);
    publish(world, 20, NO_KEY);
    start(world, "concurrency=1; max-in-flight=20");
    pass(world, WEIR_SECONDS(101));
    assert_each_came_once_and_is_deleted(world);
    world_free(world);
}

static void nothing_is_delivered_before_its_lease_is_confirmed(void **state)
{
    (void)state;
    struct world *world = world_new(
        (struct world){.meddle = first_is_stale_and_second_is_flaky, .confirm_lease = true});
    publish(world, 3, NO_KEY);
    start(world, "");
    pass(world, WEIR_MILLIS(20));
    assert_int_equal(world->items[1].starts, 0);
    assert_int_equal(world->items[2].starts, 1);
    pass(world, WEIR_SECONDS(5));
    assert_int_equal(world->items[0].starts, 0);
    assert_int_equal(world->items[1].starts, 1);
    world_free(world);
}

static void unmatched_messages_are_deleted_or_returned_as_told(void **state)
{
    (void)state;
    for (int ack = 0; ack < 2; ack++) {
        struct world *world = world_new((struct world){0});
        publish(world, 1, NO_KEY)->body = "{\"do\":\"skip\"}";
        publish(world, 1, NO_KEY)->body = "{\"do\":\"ship\"}";
        publish(world, 1, NO_KEY)->body = "not JSON";
        start(world, ack ? "filter=/do=ship; unmatched=ack" : "filter=/do=ship; unmatched=return");
        pass(world, WEIR_SECONDS(10));
        assert_int_equal(world->start_count, 1);
        assert_int_equal(world->items[0].deleted, ack);
        assert_true(world->items[0].receives <= 4);
        assert_false(world->items[2].deleted);
        world_free(world);
    }
}

static void until_idle_ends_an_empty_run_but_not_one_that_waits_or_cannot_see(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){0});
    publish(world, 3, NO_KEY);
    struct process *process = start(world, "until-idle=2s; rate=1/10s");
    assert_in_range(pass_until_ended(process, WEIR_SECONDS(40)), WEIR_SECONDS(22),
                    WEIR_SECONDS(35));
    assert_each_came_once_and_is_deleted(world);

    process = start(world, "until-idle=2s");
    assert_in_range(pass_until_ended(process, WEIR_SECONDS(5)), WEIR_SECONDS(2), WEIR_MILLIS(2300));
    assert_int_equal(process->result.status, WEIR_OK);

    world->fetch_failure = WEIR_IO;
    process = start(world, "until-idle=2s");
    pass_until_ended(process, WEIR_SECONDS(3));
    assert_int_equal(process->result.status, WEIR_IO);
    world_free(world);
}

static void a_lease_that_a_slow_reply_has_half_used_is_renewed_in_time(void **state)
{
    (void)state;
    struct reply slow = {.verdict = WEIR_ACK, .takes = WEIR_SECONDS(60)};
    struct world *world = queue_with(
        (struct world){.visibility = WEIR_SECONDS(30), .download = WEIR_SECONDS(20)}, &slow);
    publish(world, 1, NO_KEY);
    struct process *process = start(world, "poll-time=1s");
    pass(world, WEIR_SECONDS(100));
    assert_each_came_once_and_is_deleted(world);
    assert_int_equal(process->stats.lost_leases, 0);
    world_free(world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_failed_delete_is_retried_or_reported),
        cmocka_unit_test(a_stop_confirms_buffered_acknowledgements_or_counts_them),
        cmocka_unit_test(a_lease_is_renewed_until_the_delete_is_confirmed_and_fetching_stops),
        cmocka_unit_test(acknowledgements_do_not_linger_while_their_memory_is_needed),
        cmocka_unit_test(what_a_poll_brings_after_the_stop_is_handed_back),
        cmocka_unit_test(a_stop_with_no_time_cancels_the_open_poll_without_an_error),
        cmocka_unit_test(a_stop_finishes_what_runs_and_at_its_deadline_hands_back_the_rest),
        cmocka_unit_test(failed_fetches_return_their_permits_and_back_off),
        cmocka_unit_test(groups_run_side_by_side_each_in_order),
        cmocka_unit_test(a_reply_full_of_one_group_leaves_room_for_the_others),
        cmocka_unit_test(a_failed_message_goes_back_with_its_groups_successors),
        cmocka_unit_test(no_renewal_shortens_a_lease_and_none_is_missed),
        cmocka_unit_test(a_hand_back_waits_for_a_renewal_under_way),
        cmocka_unit_test(a_hung_handler_loses_its_lease_at_the_brokers_limit_and_it_is_said_once),
        cmocka_unit_test(waiting_messages_are_renewed_too),
        cmocka_unit_test(nothing_is_delivered_before_its_lease_is_confirmed),
        cmocka_unit_test(unmatched_messages_are_deleted_or_returned_as_told),
        cmocka_unit_test(until_idle_ends_an_empty_run_but_not_one_that_waits_or_cannot_see),
        cmocka_unit_test(a_lease_that_a_slow_reply_has_half_used_is_renewed_in_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
