/* Where the host comes from the message, each host has its own health and there is no overall one.
 */
#include <stdio.h>

#include "world.h"

#define HOSTS 200
#define MEMORY "max-bytes=256KiB; "

/* The hosts below `troubled` give that reply, and the others succeed. */
struct internet {
    int troubled;
    struct reply reply;
    char hosts[HOSTS][32];
    char bodies[MAX_KEYS][24];
};

static const struct reply down = {WEIR_BUSY, .down = true, .takes = WEIR_MILLIS(1)};
static const struct reply failing = {WEIR_RETRY, .takes = WEIR_MILLIS(1)};
static const struct reply throttling = {WEIR_BUSY, .takes = WEIR_MILLIS(1)};

static bool is_troubled(const struct world *world, const struct item *item)
{
    const struct internet *internet = world->user;
    return item->host < internet->hosts[internet->troubled];
}

static struct reply by_host(struct world *world, struct item *item)
{
    const struct internet *internet = world->user;
    return is_troubled(world, item) ? internet->reply
                                    : (struct reply){WEIR_ACK, .takes = WEIR_MILLIS(1)};
}

static struct world *world_of(struct internet *internet)
{
    for (int i = 0; i < HOSTS; i++) {
        snprintf(internet->hosts[i], sizeof internet->hosts[i], "https://%d.example", i);
    }
    for (int i = 0; i < MAX_KEYS; i++) {
        snprintf(internet->bodies[i], sizeof internet->bodies[i], "{\"tenant\":%d}", i);
    }
    return world_new((struct world){.shape = SHAPE_SINGLE,
                                    .has_store = true,
                                    .sink.host_varies = true,
                                    .receive = by_host,
                                    .user = internet,
                                    .capacity = 4000});
}

static struct item *send_to(struct world *world, int host, int tenant)
{
    struct internet *internet = world->user;
    struct item *item = publish(world, 1, NO_KEY);
    item->host = internet->hosts[host];
    item->body = internet->bodies[tenant];
    return item;
}

static void assert_the_others_finish_within(struct world *world, weir_duration time)
{
    pass(world, time);
    for (int i = 0; i < world->count; i++) {
        assert_true(is_troubled(world, &world->items[i]) || world->items[i].successes == 1);
    }
}

static void assert_all_arrive_once_healed(struct world *world, weir_duration time)
{
    ((struct internet *)world->user)->troubled = 0;
    assert_the_others_finish_within(world, time);
    assert_int_equal(count_dead(world), 0);
}

static size_t count_starts_in(struct world *world, weir_duration time)
{
    size_t before = world->start_count;
    pass(world, time);
    return world->start_count - before;
}

static void any_number_of_failing_hosts_delay_no_other(void **state)
{
    (void)state;
    const struct reply replies[] = {down, failing, throttling};
    for (size_t i = 0; i < COUNT_OF(replies); i++) {
        struct internet internet = {.troubled = 25, .reply = replies[i]};
        struct world *world = world_of(&internet);
        for (int n = 0; n < 500; n++) { /* for long, nothing succeeds */
            send_to(world, n < 300 ? n % 25 : 100 + n % 99, 0);
        }
        start(world, "retry-for=24h");
        assert_the_others_finish_within(world, WEIR_SECONDS(2));
        assert_false(logged(world, "looks like an outage") || logged(world, "the sink is"));
        pass(world, WEIR_SECONDS(10));
        const struct item *late = send_to(world, 150, 0);
        pass(world, WEIR_SECONDS(1));
        assert_int_equal(late->successes, 1);
        assert_all_arrive_once_healed(world, WEIR_SECONDS(120));
        world_free(world);
    }
}

static void a_dead_hosts_backlog_waits_in_the_store_and_spends_no_attempts(void **state)
{
    (void)state;
    struct internet internet = {.troubled = 1, .reply = down};
    struct world *world = world_of(&internet);
    for (int n = 0; n < 4000; n++) {
        send_to(world, n % 2 == 0 ? 0 : 1 + n % 50, 0);
    }
    start(world, MEMORY);
    assert_the_others_finish_within(world, WEIR_SECONDS(5));
    assert_true(world->waiting > 1500);
    assert_in_range(world->max_bytes, 0, 400 * KIB);
    assert_true(logged(world, "https://0.example"));
    assert_in_range(count_starts_in(world, WEIR_SECONDS(600)), 10, 200);
    assert_all_arrive_once_healed(world, WEIR_SECONDS(120));
    world_free(world);
}

static void a_dead_host_is_left_in_peace_however_many_tenants_it_has(void **state)
{
    (void)state;
    const struct reply replies[] = {down, failing, throttling};
    for (size_t i = 0; i < COUNT_OF(replies); i++) {
        struct internet internet = {.troubled = 1, .reply = replies[i]};
        struct world *world = world_of(&internet);
        for (int n = 0; n < 400; n++) {
            send_to(world, n % 2, n / 2);
        }
        start(world, "limit-key=/tenant");
        assert_the_others_finish_within(world, WEIR_SECONDS(2));
        pass(world, WEIR_SECONDS(4));
        assert_in_range(world->start_count - 200, 10, 100);
        assert_in_range(count_starts_in(world, WEIR_SECONDS(40)), 10, 80);
        assert_true(logged(world, "https://0.example fails whichever key is tried"));
        assert_all_arrive_once_healed(world, WEIR_SECONDS(60));
        world_free(world);
    }
}

static void a_tenants_dead_host_does_not_hold_up_its_other_one(void **state)
{
    (void)state;
    struct internet internet = {.troubled = 1, .reply = down};
    struct world *world = world_of(&internet);
    for (int n = 0; n < 200; n++) {
        send_to(world, n < 100 ? 0 : 1, 7);
    }
    start(world, "limit-key=/tenant; key-concurrency=2");
    assert_the_others_finish_within(world, WEIR_SECONDS(1));
    assert_all_arrive_once_healed(world, WEIR_SECONDS(10));
    world_free(world);
}

static void key_concurrency_counts_a_tenants_deliveries_to_all_its_hosts(void **state)
{
    (void)state;
    struct internet internet = {.troubled = 5, .reply = {WEIR_ACK, .takes = WEIR_SECONDS(1)}};
    struct world *world = world_of(&internet);
    for (int n = 0; n < 100; n++) {
        send_to(world, n % 5, 7);
    }
    struct process *process = start(world, "limit-key=/tenant; key-concurrency=2");
    assert_in_range(pass_until_safe(world, WEIR_SECONDS(60)), WEIR_SECONDS(50), WEIR_SECONDS(52));
    assert_int_equal(process->max_running, 2);
    world_free(world);
}

static void retry_for_runs_while_every_host_is_down(void **state)
{
    (void)state;
    static const char *const options[] = {"retry-for=10min", "retry-for=10min; limit-key=/tenant"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        struct internet internet = {.troubled = 2, .reply = down};
        struct world *world = world_of(&internet);
        for (int n = 0; n < 40; n++) {
            send_to(world, n % 2, n);
        }
        start(world, options[i]);
        pass(world, WEIR_SECONDS(595));
        assert_int_equal(count_dead(world), 0);
        pass(world, WEIR_SECONDS(200));
        assert_int_equal(count_dead(world), 40);
        world_free(world);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_number_of_failing_hosts_delay_no_other),
        cmocka_unit_test(a_dead_hosts_backlog_waits_in_the_store_and_spends_no_attempts),
        cmocka_unit_test(a_dead_host_is_left_in_peace_however_many_tenants_it_has),
        cmocka_unit_test(a_tenants_dead_host_does_not_hold_up_its_other_one),
        cmocka_unit_test(key_concurrency_counts_a_tenants_deliveries_to_all_its_hosts),
        cmocka_unit_test(retry_for_runs_while_every_host_is_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
