/* Finished work stays finished, and a wait survives a restart. The receiver's model fails any test
 * in which a finished message runs again without cause. */
#include "world.h"

#define LINES 20000
#define STUCK 4

static struct reply one_is_stuck(struct world *world, struct item *item)
{
    const struct reply *stuck = world->user;
    return item->index == STUCK && stuck->verdict != 0 ? *stuck
                                                       : (struct reply){WEIR_ACK, .takes = 100000};
}

/* A file, a table of four segments, and a topic with and without a store. */
static const struct world logs[] = {
    {.shape = SHAPE_SINGLE, .has_store = true},
    {.shape = SHAPE_HASHED, .has_store = true, .segments = 4},
    {.shape = SHAPE_PARTITIONED, .has_store = true, .segments = 2},
    {.shape = SHAPE_PARTITIONED, .segments = 2},
};

static struct world *log_with(struct world description, struct reply *stuck)
{
    description.receive = one_is_stuck;
    description.user = stuck;
    description.capacity = LINES;
    struct world *world = world_new(description);
    publish(world, LINES, NO_KEY);
    return world;
}

static int count_repeats(const struct world *world)
{
    int count = 0;
    for (int i = 0; i < world->count; i++) {
        count += world->items[i].successes > 1 ? 1 : 0;
    }
    return count;
}

static void stop_and_wait(struct process *process)
{
    stop(process);
    pass_until_ended(process, WEIR_SECONDS(25));
    assert_int_equal(process->result.status, WEIR_OK);
}

static void a_stop_beside_a_back_off_repeats_nothing_and_keeps_its_attempts(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(logs); i++) {
        struct reply stuck = {.verdict = WEIR_RETRY};
        struct world *world = log_with(logs[i], &stuck);
        const struct item *item = &world->items[STUCK];
        struct process *process = start(world, "backoff=1s,40s");
        pass(world, WEIR_SECONDS(10));
        stop_and_wait(process);
        assert_int_equal(item->starts, 2);
        weir_time due = item->last_start + WEIR_SECONDS(40);

        stuck.verdict = 0;
        start(world, "backoff=1s,40s");
        pass_until_safe(world, WEIR_SECONDS(40));
        assert_int_equal(item->attempt, 3);
        assert_in_range(item->last_start, due, due + WEIR_MILLIS(5));
        assert_int_equal(world->start_count, LINES + 2);
        world_free(world);
    }
}

static void a_restart_with_a_shorter_back_off_does_not_sit_out_the_long_one(void **state)
{
    (void)state;
    struct reply stuck = {.verdict = WEIR_RETRY};
    struct world *world = log_with(logs[0], &stuck);
    struct process *process = start(world, "backoff=1h; max-waiting-bytes=0");
    pass(world, WEIR_SECONDS(10));
    stop_and_wait(process);

    stuck.verdict = 0;
    start(world, "backoff=1s");
    pass_until_safe(world, WEIR_SECONDS(3));
    assert_int_equal(world->items[STUCK].attempt, 2);
    world_free(world);
}

static void a_kill_beside_a_hung_delivery_repeats_only_the_last_second(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(logs); i++) {
        struct reply stuck = {WEIR_ACK, .takes = WEIR_SECONDS(200)};
        struct world *world = log_with(logs[i], &stuck);
        struct process *process = start(world, "rate=2000/s");
        pass(world, WEIR_SECONDS(7));
        kill_process(process);
        stuck.verdict = 0;
        start(world, "");
        pass_until_safe(world, WEIR_SECONDS(20));
        assert_in_range(count_repeats(world), 0, 1100);
        world_free(world);
    }
}

static void finished_work_stays_so_through_splits_and_merges(void **state)
{
    (void)state;
    struct reply stuck = {.verdict = WEIR_RETRY};
    struct world *world =
        log_with((struct world){.shape = SHAPE_HASHED, .has_store = true}, &stuck);
    start(world, "backoff=50s; rate=1000/s");
    for (int change = 0; change < 4; change++) {
        pass(world, WEIR_SECONDS(2));
        while (!(change < 2 ? database_split : database_merge)(world, 0)) {
            pass(world, WEIR_MILLIS(1));
        }
    }
    stuck.verdict = 0;
    pass_until_safe(world, WEIR_SECONDS(60));
    assert_int_equal(world->start_count, LINES + 1);
    assert_int_equal(world->items[STUCK].attempt, 2);
    world_free(world);
}

static void a_claim_that_lapses_while_the_store_is_away_repeats_nothing(void **state)
{
    (void)state;
    struct reply stuck = {0};
    struct world *world = log_with(logs[0], &stuck);
    start(world, "rate=1000/s");
    pass(world, WEIR_SECONDS(2));
    world->store_down = true;
    pass(world, WEIR_SECONDS(12));
    assert_true(logged(world, "could not be renewed") && world->start_count > 6000);
    world->store_down = false;
    pass_until_safe(world, WEIR_SECONDS(30));
    assert_int_equal(world->start_count, LINES);
    world_free(world);
}

static void marks_are_not_believed_of_a_file_that_has_changed_beyond_the_position(void **state)
{
    (void)state;
    struct reply stuck = {.verdict = WEIR_RETRY};
    struct world *world = log_with(logs[0], &stuck);
    struct process *process = start(world, "backoff=50s");
    pass(world, WEIR_SECONDS(5));
    stop_and_wait(process);
    for (int i = STUCK; i < LINES; i++) {
        world->items[i] = (struct item){.index = i, .key = NO_KEY, .previous = -1, .body = "[]"};
    }
    stuck.verdict = 0;
    start(world, "");
    pass_until_safe(world, WEIR_SECONDS(5));
    assert_true(logged(world, "has changed beyond the position"));
    world_free(world);
}

static void a_healthy_flow_writes_no_marks(void **state)
{
    (void)state;
    struct reply stuck = {WEIR_ACK, .takes = WEIR_MILLIS(100)};
    struct world *world = log_with(logs[0], &stuck);
    start(world, "rate=5000/s");
    pass_until_safe(world, WEIR_SECONDS(5));
    assert_int_equal(world->mark_writes, 0);
    world_free(world);
}

static void the_count_of_waiting_messages_is_right_at_a_stop(void **state)
{
    (void)state;
    struct reply stuck = {WEIR_RETRY, .delay = WEIR_SECONDS(90)};
    struct world *world =
        world_new((struct world){.has_store = true, .receive = one_is_stuck, .user = &stuck});
    const struct item *item = publish(world, STUCK + 1, NO_KEY) + STUCK;
    struct process *process = start(world, "retry-for=1h");
    for (int i = 0; i < 1000 && !item->waiting; i++) {
        pass(world, WEIR_MILLIS(1));
    }
    stop_and_wait(process);
    assert_int_equal(process->stats.waiting, 1);

    stuck.verdict = 0;
    process = start(world, "retry-for=1h");
    for (int i = 0; i < 100000 && item->successes == 0; i++) {
        pass(world, WEIR_MILLIS(1));
    }
    stop_and_wait(process);
    assert_int_equal(process->stats.waiting, 0);
    world_free(world);
}

static void a_long_wait_is_spent_in_the_store_and_outlasts_a_kill(void **state)
{
    (void)state;
    for (enum source_shape shape = SHAPE_QUEUE; shape <= SHAPE_SINGLE; shape++) {
        static const char options[] = "backoff=5s,5min,2h; retry-for=5h";
        struct reply stuck = {.verdict = WEIR_RETRY};
        struct world *world = world_new((struct world){.shape = shape,
                                                       .ends = true,
                                                       .fifo = true,
                                                       .has_store = true,
                                                       .receive = one_is_stuck,
                                                       .user = &stuck});
        const struct item *item = publish(world, 20, 0) + STUCK;
        struct process *process = start(world, options);
        pass(world, WEIR_SECONDS(60));
        assert_int_equal(process->stats.held, 0);
        assert_int_equal(process->stats.waiting, 20 - STUCK);
        kill_process(process);

        process = start(world, options);
        pass_until_safe(world, WEIR_SECONDS(5 * 3600));
        assert_int_equal(item->attempt, 6); /* after 5 s, 5 min, 2 h, 2 h, and the rest of 5 h */
        assert_in_range(item->last_start - item->first_start, WEIR_SECONDS(5 * 3600),
                        WEIR_SECONDS(5 * 3600 + 1));
        assert_int_equal(count_dead(world), 20 - STUCK);
        pass(world, WEIR_SECONDS(2));
        assert_int_equal(process->stats.rejected, 20 - STUCK);
        assert_true(shape == SHAPE_QUEUE || !process->engine);
        world_free(world);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stop_beside_a_back_off_repeats_nothing_and_keeps_its_attempts),
        cmocka_unit_test(a_restart_with_a_shorter_back_off_does_not_sit_out_the_long_one),
        cmocka_unit_test(a_kill_beside_a_hung_delivery_repeats_only_the_last_second),
        cmocka_unit_test(finished_work_stays_so_through_splits_and_merges),
        cmocka_unit_test(a_claim_that_lapses_while_the_store_is_away_repeats_nothing),
        cmocka_unit_test(marks_are_not_believed_of_a_file_that_has_changed_beyond_the_position),
        cmocka_unit_test(a_healthy_flow_writes_no_marks),
        cmocka_unit_test(the_count_of_waiting_messages_is_right_at_a_stop),
        cmocka_unit_test(a_long_wait_is_spent_in_the_store_and_outlasts_a_kill),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
