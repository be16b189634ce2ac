/* Processes that buy blocks of one limit from a modelled store, on the test's clock. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include "flow/reservation.h"

#include <cmocka.h>

#define STEP (WEIR_MILLIS(1) / 4)

struct buyer {
    weir_duration gap; /* between its messages; 0 for a backlog, NEVER if it has none */
    uint64_t cost;
    struct bucket bucket;
    struct reservation reservation;
    uint64_t gathers;
    struct grant grant;
    weir_time next_message, look_at, answer_at;
    double taken, paid, requests;
};

struct fleet {
    double rate;
    weir_duration round_trip;
    size_t count;
    struct buyer buyers[16];
    struct gcra gcra;
    double level, taken;
};

static void step(struct fleet *fleet, struct buyer *buyer, weir_time now)
{
    wide units = gcra_units(&fleet->gcra, buyer->cost);
    if (buyer->reservation.requested > 0 && now >= buyer->answer_at) {
        reservation_receive(&buyer->reservation, buyer->grant, now);
        buyer->look_at = now;
    }
    while (now >= buyer->next_message && now >= buyer->look_at) {
        bucket_fill(&buyer->bucket, &fleet->gcra, buyer->gathers, now);
        reservation_accrue(&buyer->reservation, buyer->gathers, now);
        bool reserved = reservation_credits(&buyer->reservation, now) >= buyer->cost;
        if (reserved && bucket_holds(&buyer->bucket, &fleet->gcra, units, now)) {
            buyer->bucket.level -= units;
            buyer->reservation.available -= buyer->cost;
            buyer->gathers = 0;
            buyer->taken += (double)buyer->cost;
            fleet->taken += (double)buyer->cost;
            buyer->next_message += buyer->gap;
            continue;
        }
        buyer->gathers = buyer->cost;
        if (reservation_request(&buyer->reservation, &fleet->gcra, buyer->cost, now)) {
            fleet->level -= (double)buyer->reservation.requested;
            buyer->paid += (double)buyer->reservation.requested;
            buyer->requests++;
            buyer->grant = (struct grant){fleet->level, fleet->rate, 0, fleet->round_trip};
            buyer->answer_at = now + fleet->round_trip;
        }
        buyer->look_at = reserved ? bucket_due(&buyer->bucket, &fleet->gcra, units)
                                  : reservation_due(&buyer->reservation, buyer->cost, now);
        assert_true(buyer->look_at > now);
    }
}

/* Returns the share of the rate that was used. */
static double run(struct fleet *fleet, int seconds)
{
    const weir_time began = WEIR_SECONDS(1000);
    fleet->gcra = gcra_of(rate_near(fleet->rate, 1 + fleet->rate / 50), 1);
    double burst = gcra_burst(&fleet->gcra);
    fleet->level = burst;
    for (struct buyer *buyer = fleet->buyers; buyer < fleet->buyers + fleet->count; buyer++) {
        buyer->bucket = bucket_full(&fleet->gcra);
        buyer->cost = MAX(buyer->cost, 1);
        buyer->next_message = time_after(began, buyer->gap);
    }
    for (weir_time now = began; now < began + WEIR_SECONDS(seconds); now += STEP) {
        for (size_t i = 0; i < fleet->count; i++) {
            step(fleet, &fleet->buyers[i], now);
        }
        assert_true(fleet->taken <= burst + fleet->rate * to_seconds(now - began) + 1e-6);
        fleet->level = fmin(fleet->level + fleet->rate * to_seconds(STEP), burst);
    }
    return fleet->taken / seconds / fleet->rate;
}

static void a_lone_busy_task_of_16_gets_it_all_and_the_idle_take_nothing(void **state)
{
    (void)state;
    struct fleet fleet = {.rate = 10, .round_trip = WEIR_MILLIS(1), .count = 16};
    for (size_t i = 1; i < fleet.count; i++) {
        fleet.buyers[i].gap = NEVER;
    }
    run(&fleet, 16);
    assert_in_range(fleet.buyers[0].taken, 160, 161);
    assert_int_equal(fleet.buyers[1].requests, 0);
}

static void busy_processes_share_evenly_in_about_20_orders_a_second(void **state)
{
    (void)state;
    for (int rate = 200; rate <= 20000; rate *= 100) {
        struct fleet fleet = {.rate = rate, .round_trip = WEIR_MILLIS(1), .count = 4};
        assert_true(run(&fleet, 10) > 0.99);
        for (size_t i = 0; i < fleet.count; i++) {
            assert_true(fabs(fleet.buyers[i].taken / fleet.taken - 0.25) < 0.02);
            assert_in_range(fleet.buyers[i].requests, 45, 65);
        }
    }
}

static void a_distant_store_gets_larger_orders(void **state)
{
    (void)state;
    struct fleet fleet = {.rate = 200, .round_trip = WEIR_MILLIS(50), .count = 1};
    assert_true(run(&fleet, 30) > 0.9);
}

static void a_quiet_process_gets_what_it_needs_and_wastes_little(void **state)
{
    (void)state;
    struct fleet fleet = {.rate = 200, .round_trip = WEIR_MILLIS(1), .count = 3};
    fleet.buyers[1].gap = WEIR_MILLIS(100);
    fleet.buyers[2].gap = WEIR_SECONDS(1);
    assert_true(run(&fleet, 20) > 0.99);
    assert_in_range(fleet.buyers[1].taken, 198, 200);
    assert_in_range(fleet.buyers[2].paid, 19, 21);
}

static void a_large_cost_is_gathered_without_shutting_others_out(void **state)
{
    (void)state;
    struct fleet fleet = {.rate = 200, .round_trip = WEIR_MILLIS(1), .count = 2};
    fleet.buyers[0].cost = 450;
    run(&fleet, 5);
    assert_int_equal(fleet.buyers[0].taken, 450);
    assert_true(fleet.buyers[1].taken > 450);
}

static void credits_that_lie_unused_expire(void **state)
{
    (void)state;
    struct reservation reservation = {.requested = 10};
    reservation_receive(&reservation, (struct grant){.level = 0, .rate = 100}, WEIR_SECONDS(1));
    reservation_accrue(&reservation, 0, WEIR_MILLIS(1200));
    assert_int_equal(reservation.available, 10);
    reservation_accrue(&reservation, 2, WEIR_MILLIS(1300));
    assert_int_equal(reservation.available, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lone_busy_task_of_16_gets_it_all_and_the_idle_take_nothing),
        cmocka_unit_test(busy_processes_share_evenly_in_about_20_orders_a_second),
        cmocka_unit_test(a_distant_store_gets_larger_orders),
        cmocka_unit_test(a_quiet_process_gets_what_it_needs_and_wastes_little),
        cmocka_unit_test(a_large_cost_is_gathered_without_shutting_others_out),
        cmocka_unit_test(credits_that_lie_unused_expire),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
