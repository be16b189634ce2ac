/* Several limits, quotas and costs from results, in one process. */
#include <stdlib.h>

#include "base/random.h"
#include "world.h"

#define MINUTE WEIR_SECONDS(60)

/* A receiver that refuses nothing, and notes what came when. */
struct api {
    weir_duration takes, max_travel;
    unsigned min_cost, max_cost; /* of a result, on top of a quarter of the body's size */
    uint64_t random;
    size_t count;
    struct arrival {
        weir_time at;
        unsigned cost;
    } arrivals[8000];
};

static struct reply note_arrival(struct world *world, struct item *item)
{
    struct api *api = world->user;
    weir_duration travel = (weir_duration)random_below(&api->random, (uint64_t)api->max_travel + 1);
    unsigned cost = api->min_cost;
    if (api->max_cost > 0) {
        cost += (unsigned)(strlen(item->body) / 4 +
                           random_below(&api->random, api->max_cost - api->min_cost + 1));
    }
    assert_true(api->count < COUNT_OF(api->arrivals));
    api->arrivals[api->count++] = (struct arrival){world->now + travel, cost};
    weir_duration work = (weir_duration)random_below(&api->random, 2 * (uint64_t)api->takes + 1);
    return (struct reply){.verdict = WEIR_ACK, .takes = travel + work, .cost = cost};
}

static struct world *world_for(struct api *api, int messages)
{
    struct world *world =
        world_new((struct world){.receive = note_arrival, .user = api, .capacity = messages});
    publish(world, messages, NO_KEY);
    return world;
}

static int by_time(const void *a, const void *b)
{
    weir_time first = ((const struct arrival *)a)->at;
    weir_time second = ((const struct arrival *)b)->at;
    return first < second ? -1 : first > second;
}

/* How many arrivals find a sliding window already too full for them. */
static size_t over_window(struct api *api, uint64_t max, weir_duration window, bool costs)
{
    qsort(api->arrivals, api->count, sizeof *api->arrivals, by_time);
    size_t over = 0;
    uint64_t inside = 0;
    for (size_t last = 0, first = 0; last < api->count; last++) {
        inside += costs ? api->arrivals[last].cost : 1;
        for (; api->arrivals[last].at - api->arrivals[first].at >= window; first++) {
            inside -= costs ? api->arrivals[first].cost : 1;
        }
        over += inside > max;
    }
    return over;
}

static uint64_t total_cost(const struct api *api)
{
    uint64_t total = 0;
    for (size_t i = 0; i < api->count; i++) {
        total += api->arrivals[i].cost;
    }
    return total;
}

static void a_window_of_exactly_600_a_minute_refuses_a_rate_but_never_a_quota(void **state)
{
    (void)state;
    for (int quota = 0; quota < 2; quota++) {
        struct api api = {.max_travel = WEIR_MILLIS(300)};
        struct world *world = world_for(&api, 3001);
        start(world, quota ? "rate=600/min quota" : "rate=600/min");
        weir_duration took = pass_until_safe(world, 6 * MINUTE);
        assert_int_equal(over_window(&api, 600, MINUTE, false) == 0, quota);
        assert_true((double)(5 * MINUTE) / (double)took > 0.97);
        world_free(world);
    }
}

static void a_quota_counts_from_when_a_request_leaves(void **state)
{
    (void)state;
    static const char *const options[] = {"rate=10/s quota; concurrency=50",
                                          "key-rate=10/s quota; concurrency=50"};
    static const weir_duration handshakes[] = {WEIR_MILLIS(150), WEIR_MILLIS(2500)};
    for (size_t i = 0; i < 4; i++) {
        struct api api = {.takes = WEIR_SECONDS(1)};
        struct world *world = world_new((struct world){
            .receive = note_arrival, .user = &api, .cold = 10, .connects = handshakes[i / 2]});
        publish(world, 200, 0);
        start(world, options[i % 2]);
        pass(world, handshakes[i / 2] + WEIR_SECONDS(10));
        assert_int_equal(over_window(&api, 10, WEIR_SECONDS(1), false), 0);
        assert_int_equal(api.count, 100);
        world_free(world);
    }
}

static void a_quota_goes_at_once_and_the_fetch_waits_for_it(void **state)
{
    (void)state;
    struct api api = {0};
    struct world *world = world_for(&api, 1000);
    struct process *process = start(world, "rate=100/h quota");
    pass(world, WEIR_SECONDS(2));
    assert_int_equal(api.count, 100);
    pass(world, MINUTE);
    assert_int_equal(process->stats.fetched, 100);
    assert_int_equal(process->stats.hold, WEIR_HOLD_RATE);
    assert_string_equal(process->stats.hold_detail, "100/h quota");
    assert_in_range(process->stats.limit_due / WEIR_SECONDS(1), 3605, 3606);
    world_free(world);
}

static void the_tightest_limit_sets_the_pace_and_is_named_in_its_own_units(void **state)
{
    (void)state;
    struct api api = {0};
    struct world *world = world_for(&api, 700);
    for (int i = 0; i < 700; i++) {
        world->items[i].body = i < 300 ? "{\"tokens\": 1}" : "{\"tokens\": 100}";
    }
    struct process *process = start(world, "rate=1200/min and 60000/min cost /tokens");
    pass(world, WEIR_SECONDS(10));
    assert_in_range(api.count, 199, 201);
    assert_string_equal(process->stats.limit, "1200/min");
    assert_string_equal(process->stats.limit_unit, "messages");
    pass(world, WEIR_SECONDS(25));
    assert_in_range(api.count, 498, 502);
    assert_string_equal(process->stats.limit, "60000/min cost /tokens");
    assert_string_equal(process->stats.limit_unit, "tokens");
    assert_true(process->stats.limit_count == 60000 && process->stats.limit_period == MINUTE);
    assert_int_equal(process->stats.limit_used, 300 + 100 * (api.count - 300));
    assert_in_range(process->stats.held, 1, 5);
    world_free(world);
}

static void a_refusal_by_one_limit_spends_nothing_of_another(void **state)
{
    (void)state;
    struct api api = {0};
    struct world *world = world_new((struct world){.receive = note_arrival, .user = &api});
    for (int key = 0; key < 3; key++) {
        publish(world, 50, key);
    }
    struct process *process =
        start(world, "rate=30/h quota and 5/s; key-rate=12/h quota and 2/s; max-in-flight=200");
    pass(world, MINUTE);
    assert_int_equal(api.count, 30);
    assert_in_range(max_starts_within(world, WEIR_SECONDS(2), NO_KEY), 8, 11);
    for (int key = 0; key < 3; key++) {
        assert_in_range(max_starts_within(world, MINUTE, key), 6, 12);
        assert_in_range(max_starts_within(world, WEIR_SECONDS(2), key), 1, 5);
    }
    assert_string_equal(process->stats.limit, "30/h quota");
    world_free(world);
}

static void a_key_that_has_used_its_quota_holds_up_no_other(void **state)
{
    (void)state;
    struct api api = {0};
    struct world *world = world_new((struct world){
        .shape = SHAPE_SINGLE, .has_store = true, .receive = note_arrival, .user = &api});
    publish(world, 25, 0);
    for (int key = 1; key < 200; key++) {
        publish(world, 3, key);
    }
    struct process *process = start(world, "key-rate=10/10s quota");
    pass(world, WEIR_SECONDS(2));
    assert_int_equal(api.count, 10 + 3 * 199);
    assert_string_equal(process->stats.limit, "key-rate 10/10s quota");
    assert_in_range(pass_until_safe(world, MINUTE), WEIR_SECONDS(18), WEIR_SECONDS(19));
    assert_int_equal(max_starts_within(world, WEIR_SECONDS(10), 0), 10);
    world_free(world);
}

static void each_tag_has_its_own_limits(void **state)
{
    (void)state;
    struct api api = {0};
    struct world *world = world_for(&api, 200);
    for (int i = 0; i < 200; i++) {
        world->items[i].body = i % 2 ? "{\"op\": \"read\"}" : "{\"op\": \"write\"}";
    }
    start(world, "rate=read=100/s and 70/min quota, write=5/s cost 5; tag=/op; max-in-flight=200");
    pass(world, WEIR_SECONDS(20));
    unsigned starts[2] = {0};
    for (int i = 0; i < 200; i++) {
        starts[i % 2] += world->items[i].starts;
    }
    assert_int_equal(starts[1], 70);
    assert_in_range(starts[0], 19, 21);
    world_free(world);
}

static void a_batch_is_one_request_and_as_many_messages(void **state)
{
    (void)state;
    struct api api = {0};
    struct world *world = world_new((struct world){.shape = SHAPE_SINGLE,
                                                   .sink.grouping = GROUP_BATCH,
                                                   .receive = note_arrival,
                                                   .user = &api});
    publish(world, 500, NO_KEY);
    start(world, "rate=2/s cost request and 95/min quota; batch=10");
    pass(world, WEIR_MILLIS(2200));
    assert_int_equal(api.count, 50);
    pass(world, WEIR_SECONDS(30));
    assert_int_equal(api.count, 95);
    assert_int_equal(world->deliveries, 10);
    world_free(world);
}

static void a_message_that_can_never_fit_or_states_no_cost_is_rejected(void **state)
{
    (void)state;
    static const char *const options[] = {"rate=100/min quota cost /n",
                                          "key-rate=100/min quota cost /n",
                                          "rate=100/min quota; cost=/n"};
    static const char *const bodies[] = {
        "{\"n\": 101}", "{\"n\": 100}", "{}", "{\"n\": \"x\"}", "[", "{\"n\": 0}"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        struct world *world = world_new((struct world){.shape = SHAPE_SINGLE, .has_store = true});
        for (int key = 0; key < (int)COUNT_OF(bodies); key++) {
            publish(world, 1, key)->body = bodies[key];
        }
        start(world, options[i]);
        pass_until_safe(world, WEIR_SECONDS(5));
        assert_int_equal(count_dead(world), 4);
        assert_true(world->items[1].successes == 1 && world->items[5].successes == 1);
        world_free(world);
    }
}

static void nothing_passes_at_a_rate_of_zero_whatever_it_costs(void **state)
{
    (void)state;
    static const char *const options[] = {"rate=0/s; cost=/n", "key-rate=0/s; cost=/n",
                                          "rate=9/s and 0/d quota cost /n"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        struct world *world = world_new((struct world){.shape = SHAPE_SINGLE});
        publish(world, 1, 0)->body = "{\"n\": 0}";
        publish(world, 1, 1)->body = "{\"n\": 7}";
        struct process *process = start(world, options[i]);
        pass(world, MINUTE);
        assert_true(world->start_count == 0 && process->engine && process->stats.rejected == 0);
        world_free(world);
    }
}

/* Bodies of 2 to 2,000 bytes. */
static void vary_sizes(struct world *world)
{
    static char spaces[2001];
    memset(spaces, ' ', sizeof spaces - 3);
    spaces[sizeof spaces - 3] = '{';
    spaces[sizeof spaces - 2] = '}';
    for (int i = 0; i < world->count; i++) {
        world->items[i].body = spaces + random_below(&world->random, sizeof spaces - 2);
    }
}

static void costs_from_results_fill_a_quota_and_seldom_pass_it(void **state)
{
    (void)state;
    struct api api = {.takes = WEIR_SECONDS(2), .min_cost = 50, .max_cost = 800};
    struct world *world = world_for(&api, 6000);
    vary_sizes(world);
    start(world, "rate=500/min and 200000/min quota cost result:/cost; concurrency=50");
    pass(world, WEIR_MILLIS(15 * 61200));
    assert_true((double)total_cost(&api) > 0.97 * 200000 * 15 * 61.2 / 60);
    assert_true(over_window(&api, 200000, MINUTE, true) <= api.count / 1000);
    world_free(world);
}

static void a_rate_gives_back_all_that_it_charged_too_much(void **state)
{
    (void)state;
    static const char *const options[] = {
        "rate=200000/min cost result:/cost; concurrency=50",
        "rate=200000/min burst 5000; cost=result:/cost; concurrency=50",
        "key-rate=200000/min burst 5000 cost result:/cost; concurrency=50",
        "key-rate=200000/min cost result:/cost; concurrency=50"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        struct api api = {.takes = WEIR_SECONDS(2), .min_cost = 50, .max_cost = 800};
        struct world *world =
            world_new((struct world){.receive = note_arrival, .user = &api, .capacity = 1800});
        publish(world, 1800, 0);
        vary_sizes(world);
        start(world, options[i]);
        pass(world, 5 * MINUTE);
        assert_in_range(total_cost(&api), 970000, 1005000);
        assert_int_equal(over_window(&api, 200000 + 5000, MINUTE, true), 0);
        world_free(world);
    }
}

static void deliveries_go_one_by_one_until_a_result_has_come(void **state)
{
    (void)state;
    struct api api = {.takes = WEIR_MILLIS(400), .min_cost = 30000};
    struct world *world = world_for(&api, 100);
    start(world, "rate=100000/min quota cost result:/cost; concurrency=50");
    pass(world, WEIR_SECONDS(30));
    assert_in_range(total_cost(&api), 60000, 100000);
    world_free(world);
}

static struct reply hang_the_first(struct world *world, struct item *item)
{
    (void)world;
    return (struct reply){.verdict = WEIR_ACK, .takes = item->index ? WEIR_MILLIS(100) : MINUTE};
}

static void neither_a_hung_delivery_nor_a_missing_cost_keeps_it_cautious(void **state)
{
    (void)state;
    struct world *world = world_new((struct world){.receive = hang_the_first});
    publish(world, 300, NO_KEY);
    start(world, "rate=100000/min cost result:/cost; concurrency=50; timeout=2min");
    pass(world, WEIR_SECONDS(5));
    assert_int_equal(world->start_count, 300);
    assert_true(logged(world, "has no number at /cost"));
    world_free(world);
}

static struct reply drop_connection(struct world *world, struct item *item)
{
    (void)world;
    bool drops = item->index == 0 || item->starts == 1;
    return (struct reply){
        .verdict = drops ? WEIR_RETRY : WEIR_ACK, .disconnected = drops, .stale = drops};
}

static void
a_request_that_met_a_dead_connection_is_paid_for_again_and_spends_no_attempt(void **state)
{
    (void)state;
    struct world *world = world_new(
        (struct world){.shape = SHAPE_SINGLE, .has_store = true, .receive = drop_connection});
    publish(world, 20, NO_KEY);
    start(world, "rate=5/s burst 1; attempts=1");
    pass_until_safe(world, MINUTE);
    assert_int_equal(world->start_count, 40);
    assert_int_equal(max_starts_within(world, WEIR_MILLIS(999), NO_KEY), 5);
    assert_true(count_dead(world) == 1 && world->items[0].dead);
    world_free(world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_window_of_exactly_600_a_minute_refuses_a_rate_but_never_a_quota),
        cmocka_unit_test(a_quota_counts_from_when_a_request_leaves),
        cmocka_unit_test(a_quota_goes_at_once_and_the_fetch_waits_for_it),
        cmocka_unit_test(the_tightest_limit_sets_the_pace_and_is_named_in_its_own_units),
        cmocka_unit_test(a_refusal_by_one_limit_spends_nothing_of_another),
        cmocka_unit_test(a_key_that_has_used_its_quota_holds_up_no_other),
        cmocka_unit_test(each_tag_has_its_own_limits),
        cmocka_unit_test(a_batch_is_one_request_and_as_many_messages),
        cmocka_unit_test(a_message_that_can_never_fit_or_states_no_cost_is_rejected),
        cmocka_unit_test(nothing_passes_at_a_rate_of_zero_whatever_it_costs),
        cmocka_unit_test(costs_from_results_fill_a_quota_and_seldom_pass_it),
        cmocka_unit_test(a_rate_gives_back_all_that_it_charged_too_much),
        cmocka_unit_test(deliveries_go_one_by_one_until_a_result_has_come),
        cmocka_unit_test(neither_a_hung_delivery_nor_a_missing_cost_keeps_it_cautious),
        cmocka_unit_test(
            a_request_that_met_a_dead_connection_is_paid_for_again_and_spends_no_attempt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
