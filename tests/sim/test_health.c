/* Whose fault a failure is: bad messages end as dead letters, good ones do not, and a receiver that
 * refuses is left in peace. */
#include "world.h"

#define BAD "\"bad\""

/* What bad messages get, and until then what all get. */
struct plot {
    struct reply bad, all;
    weir_time until;
    weir_duration takes;
};

static struct reply by_plot(struct world *world, struct item *item)
{
    const struct plot *plot = world->user;
    if (world->now < plot->until) {
        return plot->all;
    }
    if (strcmp(item->body, BAD) == 0) {
        return plot->bad;
    }
    return (struct reply){WEIR_ACK, .takes = plot->takes ? plot->takes : WEIR_MILLIS(10)};
}

static struct world *world_with(struct world description, struct plot *plot)
{
    description.receive = by_plot;
    description.user = plot;
    return world_new(description);
}

static void publish_bad(struct world *world, int count, int key)
{
    for (int i = 0; i < count; i++) {
        publish(world, 1, key)->body = BAD;
    }
}

static void assert_only_the_bad_are_dead(const struct world *world)
{
    for (int i = 0; i < world->count; i++) {
        const struct item *item = &world->items[i];
        assert_int_equal(item->dead, strcmp(item->body, BAD) == 0);
        assert_int_equal(item->successes, item->dead ? 0 : 1);
    }
}

static const struct world file = {.shape = SHAPE_SINGLE, .ends = true, .has_store = true};

static void scattered_bad_lines_become_dead_letters_however_many(void **state)
{
    (void)state;
    for (int kind = 0; kind < 4; kind++) {
        int every = kind % 2 ? 10 : 200;
        struct plot plot = {
            .bad = {.verdict = kind < 2 ? WEIR_RETRY : WEIR_BUSY, .down = kind >= 2}};
        struct world *world = world_with(file, &plot);
        for (int i = 0; i < 2000 / every; i++) {
            publish_bad(world, 1, NO_KEY);
            publish(world, every - 1, NO_KEY);
        }
        publish(world, 50, NO_KEY);
        struct process *process = start(world, "max-outage=5min");
        pass_until_ended(process, WEIR_SECONDS(kind < 2 ? 25 : 60));
        assert_int_equal(process->result.status, WEIR_OK);
        assert_only_the_bad_are_dead(world);
        world_free(world);
    }
}

static void a_clump_of_bad_messages_in_a_queue_is_crossed_within_a_minute(void **state)
{
    (void)state;
    struct plot plot = {.bad = {WEIR_RETRY, .takes = WEIR_MILLIS(2)}};
    struct world *world = world_with((struct world){0}, &plot);
    publish_bad(world, 100, NO_KEY);
    start(world, "");
    for (int second = 0; second < 150; second++) {
        publish(world, 1, NO_KEY);
        pass(world, WEIR_SECONDS(1));
    }
    weir_time first = NEVER;
    for (int i = 100; i < world->count; i++) {
        first = MIN(first, world->items[i].finished);
    }
    assert_in_range(first - EPOCH, 0, WEIR_SECONDS(60));
    for (int i = 100; i < world->count; i++) {
        const struct item *item = &world->items[i];
        assert_in_range(item->finished - MAX(first, item->published), 0, WEIR_MILLIS(500));
    }
    world_free(world);
}

static void one_message_that_takes_down_each_batch_is_found_and_alone_goes_back(void **state)
{
    (void)state;
    struct plot plot = {.bad = {WEIR_BUSY, .down = true}};
    struct world *world =
        world_with((struct world){.sink.grouping = GROUP_BATCH, .one_verdict = true}, &plot);
    publish(world, 3, NO_KEY);
    publish_bad(world, 1, NO_KEY);
    publish(world, 6, NO_KEY);
    start(world, "");
    for (int second = 0; second < 20; second++) {
        publish(world, 5, NO_KEY);
        pass(world, WEIR_SECONDS(1));
    }
    for (int i = 0; i < world->count; i++) {
        assert_int_equal(world->items[i].deleted, i != 3);
        assert_true(i == 3 ? world->items[i].receives > 1 : world->items[i].receives == 1);
    }
    world_free(world);
}

static void an_outage_is_seen_though_order_leaves_few_messages_to_try(void **state)
{
    (void)state;
    for (int keys = 1; keys <= 3; keys++) {
        for (int denied = keys < 3; denied < 2; denied++) {
            struct plot plot = {.all = {WEIR_RETRY, .takes = WEIR_MILLIS(1), .denied = denied},
                                .until = EPOCH + WEIR_SECONDS(100)};
            struct world *world = world_with(file, &plot);
            for (int i = 0; i < 300; i++) {
                publish(world, 1, i % keys);
            }
            pass_until_ended(start(world, ""), WEIR_SECONDS(110));
            assert_only_the_bad_are_dead(world);
            world_free(world);
        }
    }
}

/* The bad message kills the receiver after a second, which then refuses connections for two. */
static void a_success_from_before_an_outage_does_not_end_it(void **state)
{
    (void)state;
    struct plot plot = {.all = {WEIR_RETRY, .takes = WEIR_MILLIS(1)}, .takes = WEIR_SECONDS(15)};
    struct world *world = world_with((struct world){.has_store = true}, &plot);
    const struct item *slow = publish(world, 1, NO_KEY);
    start(world, "");
    pass(world, WEIR_SECONDS(1));
    plot.until = world->now + WEIR_SECONDS(60);
    publish(world, 500, NO_KEY);
    pass(world, WEIR_SECONDS(10));
    size_t before = world->start_count;
    pass(world, WEIR_SECONDS(10));
    assert_int_equal(slow->successes, 1);
    assert_in_range(world->start_count - before, 10, 21);
    world_free(world);
}

static struct reply throttles_slowly(struct world *world, struct item *item)
{
    (void)world;
    if (item->starts > 1) {
        return (struct reply){WEIR_ACK, .takes = WEIR_SECONDS(1)};
    }
    return (struct reply){WEIR_BUSY, .takes = WEIR_MILLIS(item->index == 0 ? 200 : 1700),
                          .delay = WEIR_SECONDS(1)};
}

static void a_late_refusal_during_a_keys_probe_does_not_stall_the_key(void **state)
{
    (void)state;
    struct world description = file;
    description.receive = throttles_slowly;
    struct world *world = world_new(description);
    publish(world, 1, NO_KEY)->body = "{\"tenant\":1}";
    publish(world, 1, NO_KEY)->body = "{\"tenant\":1}";
    start(world, "limit-key=/tenant; order=none");
    pass_until_safe(world, WEIR_SECONDS(5));
    world_free(world);
}

static struct reply crashing(struct world *world, struct item *item)
{
    weir_time *crash = world->user;
    if (world->now >= *crash && world->now < *crash + WEIR_SECONDS(2)) {
        return (struct reply){WEIR_BUSY, .down = true};
    }
    if (strcmp(item->body, BAD) == 0) {
        *crash = world->now + WEIR_SECONDS(1);
    }
    if (*crash > world->now) {
        return (struct reply){WEIR_RETRY, .takes = *crash - world->now, .disconnected = true};
    }
    return (struct reply){WEIR_ACK, .takes = WEIR_SECONDS(8)};
}

static void a_message_that_crashes_the_receiver_takes_no_neighbour_with_it(void **state)
{
    (void)state;
    weir_time crash = 0;
    struct world *world = world_new((struct world){.shape = SHAPE_SINGLE,
                                                   .ends = true,
                                                   .has_store = true,
                                                   .receive = crashing,
                                                   .user = &crash});
    publish_bad(world, 1, NO_KEY);
    publish(world, 7, NO_KEY);
    pass_until_ended(start(world, "attempts=2"), WEIR_SECONDS(100));
    assert_only_the_bad_are_dead(world);
    for (int i = 1; i < world->count; i++) {
        assert_int_equal(world->items[i].attempt, 1);
    }
    world_free(world);
}

static void a_groups_good_messages_do_not_follow_a_bad_one_to_the_brokers_dead_letters(void **state)
{
    (void)state;
    struct plot plot = {.bad = {.verdict = WEIR_RETRY}};
    struct world *world = world_with((struct world){.fifo = true, .max_receives = 5}, &plot);
    start(world, "concurrency=30");
    for (int key = 1; key < 40; key++) {
        publish(world, 2, key);
    }
    pass(world, WEIR_SECONDS(1));
    const struct item *bad = &world->items[world->count];
    publish_bad(world, 1, 0);
    publish(world, 9, 0);
    pass_until_safe(world, WEIR_SECONDS(90));
    assert_true(bad->redriven);
    for (int i = 1; i < 10; i++) {
        assert_int_equal(bad[i].successes, 1);
        assert_int_equal(bad[i].receives, 2);
    }
    unsigned fetches = world->fetches;
    publish(world, 500, NO_KEY);
    pass_until_safe(world, WEIR_SECONDS(15));
    assert_in_range(world->fetches - fetches, 50, 150);
    world_free(world);
}

static void a_customer_who_fails_everything_holds_up_no_other(void **state)
{
    (void)state;
    struct plot plot = {.bad = {.verdict = WEIR_RETRY}};
    struct world *world = world_with((struct world){0}, &plot);
    publish_bad(world, 100, 0);
    for (int i = 0; i < 100; i++) {
        publish(world, 1, 1 + i % 20);
    }
    start(world, "");
    pass(world, WEIR_MILLIS(500));
    for (int i = 100; i < 200; i++) {
        assert_int_equal(world->items[i].successes, 1);
    }
    pass(world, WEIR_SECONDS(600));
    assert_in_range(world->start_count - 100, 10, 200);
    world_free(world);
}

static void a_receiver_that_throttles_every_key_is_left_in_peace(void **state)
{
    (void)state;
    struct plot plot = {.all = {WEIR_BUSY, .takes = WEIR_MILLIS(1)}, .until = NEVER};
    struct world *world = world_with(file, &plot);
    for (int key = 0; key < 2000; key++) {
        publish(world, 1, key);
    }
    struct process *process = start(world, "key-rate=5/s; max-outage=30s");
    pass(world, WEIR_SECONDS(6));
    assert_in_range(world->start_count, 10, 60);
    pass_until_ended(process, WEIR_SECONDS(30));
    assert_non_null(strstr(process->result.message, "max-outage"));
    world_free(world);
}

static void a_line_that_is_always_throttled_waits_alone_after_two_pauses(void **state)
{
    (void)state;
    for (int keys = 0; keys <= 3; keys += 3) {
        struct plot plot = {.bad = {WEIR_BUSY, .delay = WEIR_SECONDS(5)}, .takes = 100000};
        struct world description = file;
        description.capacity = 30000;
        struct world *world = world_with(description, &plot);
        publish_bad(world, 1, keys ? keys : NO_KEY);
        for (int i = 1; i < 30000; i++) {
            publish(world, 1, keys ? i % keys : NO_KEY);
        }
        struct process *process = start(world, "max-outage=1min");
        pass(world, WEIR_SECONDS(15));
        assert_int_equal(process->stats.acked, 29999);
        pass_until_ended(process, WEIR_SECONDS(70));
        assert_non_null(strstr(process->result.message, "To make dead letters of line 1 instead"));
        world_free(world);
    }
}

static void where_nothing_can_tell_the_error_names_the_messages_and_the_remedy_works(void **state)
{
    (void)state;
    struct plot plot = {.bad = {WEIR_RETRY, .takes = WEIR_MILLIS(20)}};
    struct world *world = world_with(file, &plot);
    publish(world, 100, NO_KEY);
    publish_bad(world, 20, NO_KEY);
    struct process *process = start(world, "max-outage=1min");
    pass_until_ended(process, WEIR_SECONDS(65));
    assert_int_equal(count_dead(world), 0);
    assert_non_null(strstr(process->result.message, "the receiver said no. To make dead letters "
                                                    "of line 101, line 102, line 103 and 17 more"));
    assert_non_null(strstr(process->result.message, "set outage-after to never"));
    pass_until_ended(start(world, "outage-after=never"), WEIR_SECONDS(25));
    assert_only_the_bad_are_dead(world);
    world_free(world);
}

static void retry_for_ends_a_dead_keys_messages_but_does_not_run_in_an_outage(void **state)
{
    (void)state;
    struct plot plot = {.bad = {.verdict = WEIR_RETRY},
                        .all = {WEIR_BUSY, .down = true},
                        .until = EPOCH + WEIR_SECONDS(1000)};
    struct world *world = world_with(file, &plot);
    for (int i = 0; i < 300; i++) {
        publish_bad(world, 1, 0);
        publish(world, 1, 1 + i % 20);
    }
    struct process *process = start(world, "order=none; retry-for=10min");
    pass(world, WEIR_SECONDS(1590));
    assert_int_equal(count_dead(world), 0);
    pass_until_ended(process, WEIR_SECONDS(200));
    assert_only_the_bad_are_dead(world);
    world_free(world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scattered_bad_lines_become_dead_letters_however_many),
        cmocka_unit_test(a_clump_of_bad_messages_in_a_queue_is_crossed_within_a_minute),
        cmocka_unit_test(one_message_that_takes_down_each_batch_is_found_and_alone_goes_back),
        cmocka_unit_test(an_outage_is_seen_though_order_leaves_few_messages_to_try),
        cmocka_unit_test(a_success_from_before_an_outage_does_not_end_it),
        cmocka_unit_test(a_late_refusal_during_a_keys_probe_does_not_stall_the_key),
        cmocka_unit_test(a_message_that_crashes_the_receiver_takes_no_neighbour_with_it),
        cmocka_unit_test(
            a_groups_good_messages_do_not_follow_a_bad_one_to_the_brokers_dead_letters),
        cmocka_unit_test(a_customer_who_fails_everything_holds_up_no_other),
        cmocka_unit_test(a_receiver_that_throttles_every_key_is_left_in_peace),
        cmocka_unit_test(a_line_that_is_always_throttled_waits_alone_after_two_pauses),
        cmocka_unit_test(where_nothing_can_tell_the_error_names_the_messages_and_the_remedy_works),
        cmocka_unit_test(retry_for_ends_a_dead_keys_messages_but_does_not_run_in_an_outage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
