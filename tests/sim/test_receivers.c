/* One table of receivers, each with its limit unknown, announced or set, over several latencies and
 * concurrencies. Weir must use nearly all that each allows, and seldom be refused.
 *
 *     test_receivers [SEEDS [NAME]]    runs every combination that often, and prints the worst */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "receivers.h"

/* By default one case in so many is run. A sanitizer is ten times as slow, and needs few. */
#ifdef __SANITIZE_ADDRESS__
#define STRIDE 11
#else
#define STRIDE 2
#endif

static uint64_t seed_count;
static const char *only = "";

struct receiver {
    const char *name;
    struct model model;
    double least_used, most_refused; /* 0 for the table's */
    const char *rate;                /* that is set, or NULL */
    int others;                      /* processes that share it, and learn alone */
    double earlier_rate;             /* for as long again before it settles */
};

static const struct client {
    int latency_ms;
    enum latencies latencies;
    int way_back_ms;
    int concurrency; /* 0 for auto */
} clients[] = {{20, STEADY, 0, 10},         {75, STEADY, 2, 64},     {200, EXPONENTIAL, 0, 32},
               {300, EXPONENTIAL, 20, 100}, {1000, STEADY, 20, 100}, {100, STEADY, 0, 0}};

/* Calls a second. */
static double allowed(const struct model *model, const struct client *client)
{
    double rate = model->throttle == NO_THROTTLE ? INFINITY : model->rate;
    double round_trip = to_seconds(model->latency + model->way_back) + 0.0005;
    if (model->token_rate > 0) {
        rate = fmin(rate, model->token_rate / MODEL_MEAN_TOKENS);
    }
    if (model->sheds) { /* a slot is idle while its reply is on the way */
        rate = fmin(rate, (double)model->workers / round_trip);
    }
    if (isinf(rate)) {
        rate = client->concurrency > 0 ? client->concurrency / round_trip : 100;
        rate *= 1 - model->noise;
    }
    return rate;
}

struct shares {
    double used, refused;
};

/* Spans are counted in calls or in windows, so that every case takes about as long to simulate. */
static struct shares try_one(const struct receiver *row, const struct client *client, uint64_t seed)
{
    struct model model = row->model;
    model.latency = WEIR_MILLIS(client->latency_ms);
    model.latencies = client->latencies;
    model.way_back = WEIR_MILLIS(client->way_back_ms);
    model.random = seed * 7919 + (uint64_t)client->latency_ms;
    double rate = allowed(&model, client);
    int window = (int)to_seconds(model.window);
    int seconds = MAX((int)ceil((model.noise > 0 ? 3000 : 1200) / rate), 6 * window);
    seconds = MAX(seconds,
                  model.retry_after ? 90 : MAX(client->latency_ms / 40, model.noise > 0 ? 15 : 0));
    seconds += window > 0 ? (window - seconds % window) % window : 0;

    char options[120];
    char concurrency[12] = "auto";
    const char *rate_set = row->rate;
    if (client->concurrency > 0) {
        snprintf(concurrency, sizeof concurrency, "%d", client->concurrency);
    } else if (model.throttle == NO_THROTTLE && !model.sheds) {
        rate_set = "100/s";
    }
    snprintf(options, sizeof options, "concurrency=%s;rate=%s", concurrency,
             rate_set ? rate_set : "unlimited");
    int messages = (int)((2.4 * rate + row->earlier_rate) * seconds + model.burst) + 1000;
    struct world *world = model_world(&model, messages, options);
    for (int i = 0; i < row->others; i++) {
        start(world, options);
    }
    if (row->earlier_rate > 0) {
        model.rate = row->earlier_rate;
        run_for(world, seconds);
        model.rate = row->model.rate;
    }
    struct span first = run_for(world, seconds);
    struct span settled = run_for(world, seconds);
    assert_int_equal(count_dead(world), 0);
    world_free(world);
    struct shares seen = {.used = settled.rate / rate, .refused = settled.refused};
    if (model.token_rate > 0) {
        seen.used = fmax(settled.rate / model.rate, settled.tokens / model.token_rate);
    }
    if ((row->rate || model.headers != NO_HEADERS) &&
        row->earlier_rate == 0) { /* nothing settles */
        seen.refused = (first.refused + settled.refused) / 2;
    }
    return seen;
}

static void try_table(const struct receiver *rows, size_t count, double least_used,
                      double most_refused)
{
    int misses = 0;
    for (const struct receiver *row = rows; row < rows + count; row++) {
        struct shares worst = {.used = INFINITY};
        size_t place = (size_t)(row - rows);
        for (size_t i = 0; i < COUNT_OF(clients) * MAX(seed_count, 1); i++) {
            if (!strstr(row->name, only) || (seed_count == 0 && (i + place) % STRIDE)) {
                continue;
            }
            struct shares seen = try_one(row, &clients[i % COUNT_OF(clients)], i + place);
            worst.used = fmin(worst.used, seen.used);
            worst.refused = fmax(worst.refused, seen.refused);
            if (seen.used < (row->least_used > 0 ? row->least_used : least_used) ||
                seen.refused >= (row->most_refused > 0 ? row->most_refused : most_refused)) {
                printf("MISSED: %s, client %zu, seed %zu: %.1f%% used, %.2f%% refused\n", row->name,
                       i % COUNT_OF(clients), i + place, 100 * seen.used, 100 * seen.refused);
                misses++;
            }
        }
        if (seed_count > 0 && !isinf(worst.used)) {
            printf("%-44s %5.1f%% used %5.2f%% refused\n", row->name, 100 * worst.used,
                   100 * worst.refused);
        }
    }
    assert_int_equal(misses, 0);
}

#define TEN_SECONDS WEIR_SECONDS(10)
#define MINUTE WEIR_SECONDS(60)

static void an_unknown_rate_is_learned_from_429_or_503(void **state)
{
    (void)state;
    static const struct receiver rows[] = {
        {"bucket", .model = {TOKEN_BUCKET, 50, 10}},
        {"bucket, 503", .model = {TOKEN_BUCKET, 50, 10, .says_down = true}},
        {"deep bucket", .model = {TOKEN_BUCKET, 50, 500}},
        {"slow bucket", .model = {TOKEN_BUCKET, 2, 5}},
        {"bucket, Retry-After", .model = {TOKEN_BUCKET, 20, 5, .retry_after = true}},
        {"no burst", .model = {TOKEN_BUCKET, 20, 1}},
        {"no burst, 503", .model = {TOKEN_BUCKET, 20, 1, .says_down = true}},
        {"fixed second", .model = {FIXED_WINDOW, 50}},
        {"fixed second, 503", .model = {FIXED_WINDOW, 50, .says_down = true}},
        {"fixed 10 s", .model = {FIXED_WINDOW, 20, .window = TEN_SECONDS}},
        {"fixed 10 s, 503", .model = {FIXED_WINDOW, 20, .window = TEN_SECONDS, .says_down = true}},
        {"fixed 10 s, Retry-After",
         .model = {FIRST_CALL_WINDOW, 20, .window = TEN_SECONDS, .retry_after = true}},
        {"fixed minute", .model = {FIXED_WINDOW, 10, .window = MINUTE}},
        {"sliding second", .model = {SLIDING_WINDOW, 50}},
        {"sliding 10 s", .model = {SLIDING_WINDOW, 20, .window = TEN_SECONDS}},
        {"requests with tokens", .model = {TOKEN_BUCKET, 50, 50, .token_rate = 10000}},
        {"two processes", .model = {TOKEN_BUCKET, 50, 10}, .most_refused = 0.06, .others = 1},
        {"four processes", .model = {TOKEN_BUCKET, 50, 10}, .most_refused = 0.06, .others = 3},
        {"a limit that rises", .model = {TOKEN_BUCKET, 60, 10}, .earlier_rate = 20},
        {"a limit that falls", .model = {TOKEN_BUCKET, 20, 10}, .earlier_rate = 60},
    };
    try_table(rows, COUNT_OF(rows), 0.9, 0.03);
}

static void a_receiver_that_sheds_load_is_kept_full(void **state)
{
    (void)state;
    static const struct receiver rows[] = {
        {"1 slot, 503", .model = {.workers = 1, .sheds = true, .says_down = true}},
        {"4 slots, 503", .model = {.workers = 4, .sheds = true, .says_down = true}},
        {"8 slots, 503", .model = {.workers = 8, .sheds = true, .says_down = true}},
        {"8 slots, 429", .model = {.workers = 8, .sheds = true}},
        {"8 slots and a rate", .model = {TOKEN_BUCKET, 20, 10, .workers = 8, .sheds = true}, 0.9,
         0.06},
    };
    try_table(rows, COUNT_OF(rows), 0.9, 0.03);
}

static void refusals_at_random_do_not_lower_the_pace(void **state)
{
    (void)state;
    static const struct receiver rows[] = {
        {"0.5% at random", .model = {.noise = 0.005}},
        {"2% at random", .model = {.noise = 0.02}},
        {"10% at random", .model = {.noise = 0.1}},
        {"2% at random, 503", .model = {.noise = 0.02, .says_down = true}},
        {"1% at random, and a bucket", .model = {TOKEN_BUCKET, 50, 10, .noise = 0.01}},
        {"5% at random, and a bucket", .model = {TOKEN_BUCKET, 50, 10, .noise = 0.05}, 0.85, 0.05},
    };
    try_table(rows, COUNT_OF(rows), 0.9, 0.03);
}

static void an_announced_limit_is_used_in_full_and_not_exceeded(void **state)
{
    (void)state;
    static const struct receiver rows[] = {
        {"said bucket", .model = {TOKEN_BUCKET, 50, 10, .headers = AS_BUCKET}},
        {"said deep bucket", .model = {TOKEN_BUCKET, 10, 600, .headers = AS_BUCKET}},
        {"said bucket, taken for a window",
         .model = {TOKEN_BUCKET, 20, 200, .headers = RESET_ONLY}},
        {"said no burst", .model = {TOKEN_BUCKET, 20, 1, .headers = AS_BUCKET}, 0.9, 0.01},
        {"said fixed second", .model = {FIXED_WINDOW, 20, .headers = RESET_ONLY}},
        {"said fixed 10 s",
         .model = {FIRST_CALL_WINDOW, 20, .window = TEN_SECONDS, .headers = WITH_POLICY}},
        {"said fixed minute", .model = {FIXED_WINDOW, 10, .window = MINUTE, .headers = RESET_ONLY}},
        {"said sliding second", .model = {SLIDING_WINDOW, 20, .headers = WITH_POLICY}},
        {"said sliding 10 s",
         .model = {SLIDING_WINDOW, 20, .window = TEN_SECONDS, .headers = RESET_ONLY}},
        {"said tokens", .model = {TOKEN_BUCKET, 50, 50, .token_rate = 10000, .headers = AS_BUCKET}},
        {"said requests, with tokens to spare",
         .model = {TOKEN_BUCKET, 20, 50, .token_rate = 20000, .headers = AS_BUCKET}},
        {"said limit that rises", .model = {TOKEN_BUCKET, 60, 10, .headers = AS_BUCKET},
         .earlier_rate = 20},
        {"said limit that falls", .model = {FIXED_WINDOW, 20, .headers = WITH_POLICY},
         .earlier_rate = 60},
    };
    try_table(rows, COUNT_OF(rows), 0.97, 0.001);
}

static void a_limit_that_is_set_is_used_in_full_and_not_exceeded(void **state)
{
    (void)state;
    static const struct receiver rows[] = {
        {"set bucket", .model = {TOKEN_BUCKET, 50, 10}, .rate = "50/s"},
        {"set no burst", .model = {TOKEN_BUCKET, 20, 1}, 0.9, 0.01, .rate = "19/s burst 1"},
        {"set fixed 10 s", .model = {FIXED_WINDOW, 20, .window = TEN_SECONDS},
         .rate = "200/10s quota"},
        {"set sliding second", .model = {SLIDING_WINDOW, 20}, .rate = "20/s quota"},
    };
    try_table(rows, COUNT_OF(rows), 0.97, 0.001);
}

int main(int argc, char **argv)
{
    seed_count = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
    only = argc > 2 ? argv[2] : "";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_unknown_rate_is_learned_from_429_or_503),
        cmocka_unit_test(a_receiver_that_sheds_load_is_kept_full),
        cmocka_unit_test(refusals_at_random_do_not_lower_the_pace),
        cmocka_unit_test(an_announced_limit_is_used_in_full_and_not_exceeded),
        cmocka_unit_test(a_limit_that_is_set_is_used_in_full_and_not_exceeded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
