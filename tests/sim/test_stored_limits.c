/* Limits in a real SQLite store, whose clock is the simulator's. Time stands still while the store
 * is at work. */
/* link: -Wl,--wrap=clock_gettime -Wl,--wrap=pthread_cond_clockwait -Wl,--wrap=loop_wake */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "ratelimit/limiter_state.h"
#include "world.h"

#define MINUTE WEIR_SECONDS(60)
#define STEP WEIR_MILLIS(100)

static struct world *world;
static char folder[32], address[64];
static atomic_bool woken;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                  clockid_t clock, const struct timespec *until);
void __wrap_loop_wake(struct loop *loop);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = (struct timespec){world->now / WEIR_SECONDS(1), world->now % WEIR_SECONDS(1)};
    return 0;
}

int __wrap_pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                  clockid_t clock, const struct timespec *until)
{
    (void)clock, (void)until;
    return pthread_cond_wait(condition, mutex);
}

void __wrap_loop_wake(struct loop *loop)
{
    (void)loop;
    woken = true;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void let_the_store_answer(struct world *unused)
{
    (void)unused;
    for (struct process *process = world->processes; process < world->processes + MAX_PROCESSES;
         process++) {
        if (process->engine && process->limiter->sync) {
            pthread_mutex_lock(&process->limiter->lock);
            limit_sync_flush(process->limiter->sync);
            pthread_mutex_unlock(&process->limiter->lock);
        }
    }
    for (size_t i = 0; woken && i < MAX_PROCESSES; i++) {
        world->processes[i].next_turn = world->now;
    }
    woken = false;
}

static void run_for(weir_duration duration)
{
    for (weir_time until = world->now + duration; world->now < until;) {
        let_the_store_answer(world);
        pass(world, MIN(STEP, until - world->now));
    }
}

static int set_up(void **state)
{
    (void)state;
    strcpy(folder, "/tmp/weir-limits-XXXXXX");
    assert_non_null(mkdtemp(folder));
    snprintf(address, sizeof address, "sqlite:%s/db", folder);
    world = world_new((struct world){.watch = let_the_store_answer,
                                     .wakes_loops = true,
                                     .visibility = WEIR_SECONDS(5),
                                     .limits_store = address});
    publish(world, 2000, NO_KEY);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    world_free(world);
    unlink(address + strlen("sqlite:"));
    return rmdir(folder);
}

static struct process *join_fleet(const char *options)
{
    char all[200];
    snprintf(all, sizeof all, "%s; limit-store=%s; poll-time=1s", options, address);
    return start(world, all);
}

/* How many deliveries start in that time, once what was paid for has run out. */
static size_t starts_in(weir_duration duration)
{
    run_for(WEIR_MILLIS(1500));
    size_t before = world->start_count;
    run_for(duration);
    return world->start_count - before;
}

static void crash_loop(const char *options)
{
    for (int i = 0; i < 12; i++) {
        struct process *process = start(world, options);
        run_for(WEIR_MILLIS(500));
        kill_process(process);
    }
}

static void a_crash_loop_earns_no_bursts(void **state)
{
    (void)state;
    crash_loop("rate=60/min burst 20");
    assert_in_range(world->start_count, 24, 20 + 6);
    run_for(MINUTE);
    size_t before = world->start_count;
    start(world, "rate=60/min burst 20");
    run_for(WEIR_MILLIS(500));
    assert_int_equal(world->start_count - before, 20);
}

static void a_rate_too_quick_to_store_begins_empty(void **state)
{
    (void)state;
    crash_loop("rate=100/s burst 20");
    assert_in_range(world->start_count, 550, 600);
    assert_int_not_equal(access(address + strlen("sqlite:"), F_OK), 0);
}

static void a_quota_counts_what_earlier_runs_used(void **state)
{
    (void)state;
    crash_loop("rate=100/min quota and 30/s");
    assert_int_equal(world->start_count, 100);
    struct process *process = start(world, "rate=100/min quota");
    run_for(WEIR_SECONDS(54));
    assert_int_equal(world->start_count, 100);
    assert_int_equal(process->stats.fetched, 0);
    assert_string_equal(process->stats.hold_detail, "100/min quota");
    assert_in_range(process->stats.limit_due / WEIR_SECONDS(1), 54, 56);
    run_for(WEIR_SECONDS(10));
    assert_int_equal(world->start_count, 200);
}

static void several_stored_quotas_do_not_wait_for_each_other(void **state)
{
    (void)state;
    start(world, "rate=10/s quota and 25/5s quota and 45/h quota");
    assert_int_equal(starts_in(WEIR_SECONDS(3)), 5);
    run_for(WEIR_SECONDS(10));
    assert_int_equal(world->start_count, 45);
}

static void a_request_that_left_late_is_counted_once_and_from_then(void **state)
{
    (void)state;
    world->cold = 10;
    world->connects = WEIR_MILLIS(300);
    start(world, "rate=10/s quota and 45/h quota");
    run_for(WEIR_SECONDS(10));
    assert_int_equal(max_starts_within(world, WEIR_SECONDS(1), NO_KEY), 10);
    assert_int_equal(world->start_count, 45);
}

static void processes_with_only_a_store_share_a_quota_but_not_a_rate(void **state)
{
    (void)state;
    start(world, "rate=2/s burst 2 and 50/h quota");
    start(world, "rate=2/s burst 2 and 50/h quota");
    assert_in_range(starts_in(WEIR_SECONDS(5)), 19, 21);
    run_for(WEIR_SECONDS(10));
    assert_int_equal(world->start_count, 50);
}

static void a_fleet_uses_a_short_quota_fully_and_starves_nobody(void **state)
{
    (void)state;
    for (size_t i = 0; i < MAX_PROCESSES; i++) {
        join_fleet("rate=40/s quota");
    }
    run_for(WEIR_SECONDS(20));
    assert_int_equal(max_starts_within(world, WEIR_MILLIS(1019), NO_KEY), 40);
    assert_true((double)world->start_count >= 0.97 * 40 * 20);
    for (size_t i = 0; i < MAX_PROCESSES; i++) {
        assert_true(world->processes[i].stats.acked >= 4);
    }
}

static void a_fleet_that_has_waited_for_a_quota_keeps_to_its_burst(void **state)
{
    (void)state;
    for (size_t i = 0; i < MAX_PROCESSES; i++) {
        join_fleet("rate=10/s burst 5 and 10/5s quota");
    }
    run_for(WEIR_SECONDS(17));
    assert_int_equal(world->start_count, 40);
    assert_int_equal(max_starts_within(world, WEIR_MILLIS(50), NO_KEY), 5);
}

static void a_large_cost_is_not_starved_by_another_processes_small_ones(void **state)
{
    (void)state;
    join_fleet("rate=20/2s quota and 10/s");
    run_for(WEIR_SECONDS(3));
    struct process *large = join_fleet("rate=20/2s quota and 10/s burst 15; cost=15");
    run_for(WEIR_SECONDS(10));
    assert_in_range(large->stats.acked, 2, 5);
}

static void
a_process_that_starts_at_zero_pauses_its_fleet_and_any_other_rate_resumes_it(void **state)
{
    (void)state;
    join_fleet("rate=20/s");
    assert_in_range(starts_in(WEIR_SECONDS(1)), 19, 21);
    struct process *second = join_fleet("rate=0/s");
    assert_int_equal(starts_in(WEIR_SECONDS(3)), 0);
    assert_int_equal(weir_limiter_set(second->limiter, "10/s", NULL), WEIR_OK);
    assert_in_range(starts_in(WEIR_SECONDS(2)), 19, 21);
}

static void a_retry_of_dead_letters_never_sets_its_fleets_limits(void **state)
{
    (void)state;
    struct process *first = join_fleet("rate=0/s and 500/h quota");
    run_for(STEP);
    world->retries_letters = true;
    struct process *retry = join_fleet("rate=5/s and 9000/h quota");
    assert_int_equal(starts_in(WEIR_SECONDS(3)), 0);
    assert_int_equal(weir_limiter_set(retry->limiter, "4/s and 9000/h quota", NULL), WEIR_OK);
    assert_int_equal(starts_in(WEIR_SECONDS(1)), 0);

    assert_int_equal(weir_limiter_set(first->limiter, "100/s and 500/h quota", NULL), WEIR_OK);
    run_for(WEIR_SECONDS(10));
    assert_int_equal(world->start_count, 500);
    assert_in_range(retry->stats.acked, 4, 4 * 7);
}

static void a_process_that_pays_nothing_still_hears_of_a_pause(void **state)
{
    (void)state;
    for (int i = 0; i < world->count; i++) {
        world->items[i].body = "{\"n\": 0}";
    }
    join_fleet("rate=20/s and 30/s cost 1; cost=/n");
    assert_in_range(starts_in(WEIR_SECONDS(1)), 29, 31);
    join_fleet("rate=0/s; cost=/n");
    assert_int_equal(starts_in(WEIR_SECONDS(3)), 0);
}

static void a_change_keeps_a_quotas_use_through_a_pause_and_a_new_period(void **state)
{
    (void)state;
    struct process *process = start(world, "rate=50/s");
    run_for(WEIR_SECONDS(1));
    size_t before = world->start_count;
    static const char *const changes[] = {"30/min quota", "0/s", "9/s and 40/min quota",
                                          "45/h quota"};
    static const size_t totals[] = {30, 30, 40, 45};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        assert_int_equal(weir_limiter_set(process->limiter, changes[i], NULL), WEIR_OK);
        run_for(WEIR_SECONDS(3));
        assert_int_equal(world->start_count - before, totals[i]);
    }
    kill_process(process);
    start(world, "rate=47/h quota");
    run_for(WEIR_SECONDS(10));
    assert_int_equal(world->start_count - before, 47);
}

static struct reply cost_by_turns(struct world *unused, struct item *item)
{
    (void)unused;
    return (struct reply){
        .verdict = WEIR_ACK, .takes = WEIR_MILLIS(200), .cost = item->index % 2 ? 10 : 190};
}

static void a_fleet_settles_its_estimates_in_the_store(void **state)
{
    (void)state;
    world->receive = cost_by_turns;
    for (int i = 0; i < 2; i++) {
        join_fleet("rate=2000/s cost result:/cost and 30000/h quota cost result:/cost");
    }
    assert_in_range(starts_in(WEIR_SECONDS(10)), 190, 205);
    run_for(WEIR_SECONDS(10));
    unsigned total = 0;
    for (size_t i = 0; i < world->start_count; i++) {
        total += world->starts[i].item % 2 ? 10 : 190;
    }
    assert_in_range(total, 29500, 30000);
}

static void the_end_of_a_retry_after_reaches_every_process(void **state)
{
    (void)state;
    struct process *first = join_fleet("rate=20/s and 900/h quota");
    struct process *second = join_fleet("rate=20/s and 900/h quota");
    first->rate_limit->ops->pause(first->rate_limit, world->now, world->now + 60 * MINUTE);
    assert_int_equal(starts_in(WEIR_SECONDS(2)), 0);
    assert_in_range(second->stats.limit_paused_until / WEIR_SECONDS(1), 3599, 3600);
    kill_process(first);

    weir_duration left;
    assert_int_equal(limit_pause_read(&second->settings, &left, NULL), WEIR_OK);
    assert_int_equal(left / WEIR_SECONDS(1), 3596);
    assert_int_equal(limit_pause_lift(&second->settings, (weir_bytes){0}, NULL), WEIR_OK);
    assert_in_range(starts_in(WEIR_SECONDS(1)), 19, 21);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_crash_loop_earns_no_bursts, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_rate_too_quick_to_store_begins_empty, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_quota_counts_what_earlier_runs_used, set_up, tear_down),
        cmocka_unit_test_setup_teardown(several_stored_quotas_do_not_wait_for_each_other, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_request_that_left_late_is_counted_once_and_from_then,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(processes_with_only_a_store_share_a_quota_but_not_a_rate,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_fleet_uses_a_short_quota_fully_and_starves_nobody, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_fleet_that_has_waited_for_a_quota_keeps_to_its_burst,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_large_cost_is_not_starved_by_another_processes_small_ones,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(
            a_process_that_starts_at_zero_pauses_its_fleet_and_any_other_rate_resumes_it, set_up,
            tear_down),
        cmocka_unit_test_setup_teardown(a_retry_of_dead_letters_never_sets_its_fleets_limits,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_process_that_pays_nothing_still_hears_of_a_pause, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(
            a_change_keeps_a_quotas_use_through_a_pause_and_a_new_period, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_fleet_settles_its_estimates_in_the_store, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(the_end_of_a_retry_after_reaches_every_process, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
