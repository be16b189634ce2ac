/* `max-messages` and `max-rejects`. */
#include "world.h"

static const struct world sources[] = {
    {.shape = SHAPE_QUEUE, .has_store = true},
    {.shape = SHAPE_SINGLE, .has_store = true},
    {.shape = SHAPE_HASHED, .has_store = true, .segments = 4},
    {.shape = SHAPE_PARTITIONED, .has_store = true, .segments = 2},
};

/* Of every ten, one is bad and one fails at first. */
static struct reply mixed(struct world *world, struct item *item)
{
    (void)world;
    if (item->index % 10 == 3) {
        return (struct reply){.verdict = WEIR_REJECT};
    }
    bool fails = item->index % 10 == 5 && item->starts == 1;
    return (struct reply){fails ? WEIR_RETRY : WEIR_ACK, .takes = WEIR_MILLIS(5)};
}

static struct world *backlog_of(struct world description)
{
    description.receive = mixed;
    struct world *world = world_new(description);
    publish(world, 1000, NO_KEY);
    return world;
}

static int count_started(const struct world *world)
{
    int count = 0;
    for (int i = 0; i < world->count; i++) {
        count += world->items[i].starts > 0 ? 1 : 0;
    }
    return count;
}

static void max_messages_finishes_so_many_and_touches_no_other(void **state)
{
    (void)state;
    static const char *const options[] = {
        "max-messages=25", "max-messages=25; mode=always-poll-max-messages",
        "max-messages=25; mode=fixed-high-throughput; concurrency=100"};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        struct world *world = backlog_of(sources[i]);
        for (size_t run = 0; run < COUNT_OF(options); run++) {
            struct process *process = start(world, options[run]);
            pass_until_ended(process, WEIR_SECONDS(30));
            assert_int_equal(process->result.status, WEIR_OK);
            assert_int_equal(process->stats.acked + process->stats.rejected, 25);
            assert_int_equal(process->stats.returned, 0);
            assert_int_equal(count_started(world), 25 * (run + 1));
        }
        world_free(world);
    }
}

static void max_rejects_fails_the_run_and_the_next_goes_on(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        struct world *world = backlog_of(sources[i]);
        struct process *process = start(world, "max-rejects=3; concurrency=1");
        pass_until_ended(process, WEIR_SECONDS(30));
        assert_non_null(strstr(process->result.message, "after 3 rejects (max-rejects)"));
        assert_in_range(count_dead(world), 3, 4);
        start(world, "");
        pass_until_safe(world, WEIR_SECONDS(60));
        assert_int_equal(count_dead(world), 100);
        world_free(world);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(max_messages_finishes_so_many_and_touches_no_other),
        cmocka_unit_test(max_rejects_fails_the_run_and_the_next_goes_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
