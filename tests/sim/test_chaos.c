/* Random worlds from seeds: any source, sink and options, under faults, kills, freezes, stops,
 * pauses, splits and merges. The models check safety at every step. Then all heals, and everything
 * must finish.
 *
 *     test_chaos [FIRST_SEED [COUNT]] */
#include <stdlib.h>

#include "world.h"

static uint64_t first_seed = 1;
static uint64_t seed_count = 150;

struct plot {
    struct buffer options;
    unsigned poison, flakiness;
    int slow_key, bad_key;
    bool healed;
};

static uint64_t pick(struct world *world, uint64_t bound)
{
    return random_below(&world->random, bound);
}

static struct reply moody(struct world *world, struct item *item)
{
    const struct plot *plot = world->user;
    uint64_t fate = world->seed * 100003 + (uint64_t)item->index;
    weir_duration takes =
        chance(world, 2) ? WEIR_MILLIS(pick(world, 3000)) : (weir_duration)pick(world, 200000);
    if (random_below(&fate, 100) < plot->poison) {
        return (struct reply){.verdict = WEIR_REJECT};
    }
    if (!plot->healed && item->key == plot->slow_key) {
        return (struct reply){WEIR_ACK, .takes = WEIR_MILLIS(pick(world, 1500))};
    }
    if (plot->healed || !chance(world, item->key == plot->bad_key ? 90 : plot->flakiness)) {
        return (struct reply){WEIR_ACK, .takes = plot->healed ? 1000 : takes};
    }
    struct reply reply = {.verdict = chance(world, 50) ? WEIR_RETRY : WEIR_BUSY, .takes = takes};
    reply.delay = chance(world, 30) ? WEIR_MILLIS(pick(world, 900)) : 0;
    reply.down = reply.verdict == WEIR_BUSY && chance(world, 50);
    reply.disconnected = reply.verdict == WEIR_RETRY && chance(world, 20);
    if (reply.verdict == WEIR_RETRY && chance(world, 10)) {
        reply.delay = WEIR_SECONDS(61); /* long enough to wait in the store */
    }
    return reply;
}

static void add_one_of(struct world *world, struct plot *plot, const char *choices)
{
    uint64_t count = 1;
    for (const char *at = choices; *at; at++) {
        count += *at == '|';
    }
    weir_bytes rest = bytes_of(choices);
    for (uint64_t skip = pick(world, count); skip > 0; skip--) {
        bytes_cut(&rest, '|');
    }
    buffer_add(&plot->options, bytes_cut(&rest, '|'));
    buffer_add_char(&plot->options, ';');
}

static struct world *invent(uint64_t seed, struct plot *plot)
{
    static const struct sink_traits sinks[] = {
        {.grouping = GROUP_SINGLE},
        {.grouping = GROUP_CHUNK},
        {.grouping = GROUP_BATCH},
        {GROUP_BATCH, .one_request = true},
        {GROUP_BATCH, .one_request = true, .linger = WEIR_MILLIS(300), .one_per_key = true},
        {GROUP_BATCH, .keeps_order = true},
        {GROUP_BATCH, .transactional = true},
        {GROUP_BATCH, .transactional = true}};
    uint64_t random = seed;
    struct world description = {.seed = seed, .receive = moody, .user = plot, .jitter = true};
    description.shape = (enum source_shape)random_below(&random, 4);
    description.stream = random_below(&random, 6) == 0;
    description.sink = sinks[description.stream ? 0 : random_below(&random, COUNT_OF(sinks))];
    description.has_store = description.sink.transactional || description.shape == SHAPE_HASHED ||
                            description.shape == SHAPE_SINGLE || random_below(&random, 2);
    description.segments =
        description.shape >= SHAPE_HASHED ? 1 + (uint32_t)random_below(&random, 6) : 0;
    description.fifo = random_below(&random, 2);
    description.confirm_lease = random_below(&random, 4) == 0;
    description.names_failed_message = random_below(&random, 2);
    description.visibility = WEIR_SECONDS(2 + random_below(&random, 8));
    description.faults = (unsigned)random_below(&random, 8);
    description.old_store = random_below(&random, 8) == 0;
    description.shares_gates = random_below(&random, 6) == 0;
    if (!description.sink.keeps_order && !description.sink.transactional) {
        bool store_can = description.has_store && !description.old_store;
        uint64_t roll = random_below(&random, 6);
        description.results = roll < 3 && store_can ? SAVE_IN_STORE : SAVE_NOTHING;
        description.results = roll == 3 ? SAVE_TO_OUTPUT : description.results;
    }
    struct world *world = world_new(description);

    plot->poison = world->has_store ? (unsigned)pick(world, 3) : 0;
    plot->slow_key = (int)pick(world, 24);
    plot->bad_key = (int)pick(world, 24);
    plot->flakiness = (unsigned)pick(world, 10);
    add_one_of(world, plot, "claim-timeout=2s; backoff=10ms..1s; poll-time=1s; stop-timeout=2s");
    add_one_of(world, plot, "concurrency=1|concurrency=4|concurrency=30|concurrency=auto");
    add_one_of(world, plot,
               "||batch=1|batch=7|batch=5; max-in-flight=5|batch=10; max-in-flight=40");
    add_one_of(world, plot, "||mode=always-poll-max-messages|mode=fixed-high-throughput");
    add_one_of(world, plot,
               "|||rate=200/s|rate=50/s burst 20|rate=400/s; cost=/cost|"
               "rate=small=200/s, large=30/s; tag=/size");
    add_one_of(world, plot, "|||||key-rate=30/s|key-rate=30/s; overflow=defer");
    add_one_of(world, plot, "|||||order=none|order=none|order=all");
    add_one_of(world, plot, "|max-bytes=32KiB");
    add_one_of(world, plot, "|||limit-key=/size|limit-key=/size; key-concurrency=2");
    add_one_of(world, plot, "|max-waiting-bytes=1MiB|max-waiting-bytes=20KiB");
    add_one_of(world, plot, "||timeout=1s");
    add_one_of(world, plot, "||filter=/do=ship; unmatched=ack");
    /* With nowhere to put a dead letter a log would halt, and rightly never finish. */
    add_one_of(world, plot,
               world->has_store || world->shape == SHAPE_QUEUE
                   ? "||attempts=2|attempts=2|retry-for=5s"
                   : "attempts=1000");
    return world;
}

static void publish_some(struct world *world, const struct plot *plot)
{
    static const char *const bodies[] = {"{\"do\":\"ship\",\"size\":\"small\",\"cost\":1}",
                                         "{\"do\":\"ship\",\"size\":\"large\",\"cost\":4}"};
    bool filtered = strstr(plot->options.data, "filter");
    for (uint64_t count = pick(world, 20); count > 0; count--) {
        bool skipped = filtered && chance(world, 30);
        struct item *item = publish(world, 1, skipped ? NO_KEY : (int)pick(world, 13) - 1);
        item->body = skipped ? "{\"do\":\"skip\"}" : bodies[pick(world, COUNT_OF(bodies))];
        if (!skipped && chance(world, plot->poison)) {
            item->defect = "it is damaged";
        }
    }
}

static void disturb(struct world *world, const struct plot *plot)
{
    struct process *process = &world->processes[pick(world, 3)];
    uint64_t roll = pick(world, 100);
    if (!process->engine) {
        check(world, process->result.status == WEIR_OK || process->result.status == WEIR_TIMEOUT);
        process = start(world, plot->options.data);
    } else if (roll < 5) {
        kill_process(process);
    } else if (roll < 10 && world->stream) {
        engine_cancel(process->engine, world->now + WEIR_SECONDS(2));
        disturb_until(world, world->now);
    } else if (roll < 10) {
        stop(process);
    } else if (roll < 15) {
        process->frozen_until = world->now + WEIR_MILLIS(pick(world, 6000));
        disturb_until(world, process->frozen_until);
    } else if (roll < 25) {
        world->store_down = roll < 17;
    } else if (roll < 40) {
        set_paused(process, roll < 31, roll < 28 ? NO_KEY : (int)(roll % 12));
    }
    if (process->engine && world->stream) {
        engine_request(process->engine, pick(world, 40));
        engine_resume(process->engine);
    }
    poke(process);
}

/* As the commands do, it keeps at one change until that is made. */
static void reshape(struct world *world, int *change)
{
    if (*change == 0 && world->shape == SHAPE_HASHED && chance(world, 10)) {
        int id = 1 + (int)world->rows[pick(world, world->row_count)].range.id;
        *change = world->row_count < 10 && chance(world, 50) ? id : -id;
    }
    if (*change != 0 &&
        (*change > 0 ? database_split : database_merge)(world, (uint32_t)abs(*change) - 1)) {
        *change = 0;
    }
}

static void heal_and_finish(struct world *world, struct plot *plot)
{
    plot->healed = true;
    world->faults = 0;
    world->store_down = false;
    for (size_t i = 0; i < world->row_count; i++) {
        world->rows[i].wanted = false;
    }
    pass(world, WEIR_SECONDS(15)); /* for stops and freezes to end */
    start(world, plot->options.data);
    for (struct process *each = world->processes; each < world->processes + MAX_PROCESSES; each++) {
        if (each->engine) {
            set_paused(each, false, NO_KEY);
        }
        if (each->engine && world->stream) {
            engine_request(each->engine, 1000000);
            engine_resume(each->engine);
            poke(each);
        }
    }
    pass_until_safe(world, WEIR_SECONDS(900));
    pass(world, WEIR_SECONDS(120));
    for (int i = 0; world->shape == SHAPE_QUEUE && i < world->count; i++) {
        check(world, world->items[i].deleted);
    }
    for (int i = 0; world->results == SAVE_IN_STORE && i < world->count; i++) {
        const struct item *item = &world->items[i];
        check(world, item->successes == 0 || item->results + item->dead == 1);
    }
    check(world, world->waiting == 0);
    for (size_t i = 0; i < world->row_count; i++) {
        check(world, world->rows[i].position == world->count);
    }
    for (struct process *each = world->processes; each < world->processes + MAX_PROCESSES; each++) {
        if (each->engine) {
            check(world, each->stats.held == 0 && each->stats.held_bytes == 0);
            stop(each);
            pass_until_ended(each, WEIR_SECONDS(2));
            check(world, each->result.status == WEIR_OK);
        }
    }
}

static void every_world_stays_safe_and_finishes_once_it_heals(void **state)
{
    (void)state;
    for (uint64_t seed = first_seed; seed < first_seed + seed_count; seed++) {
        struct plot plot = {0};
        struct world *world = invent(seed, &plot);
        buffer_format(&world->log, "shape %d, sink %d, store %d, stream %d, results %d: %s\n",
                      world->shape, world->sink.grouping + 10 * world->sink.transactional,
                      world->has_store, world->stream, world->results, plot.options.data);
        int change = 0;
        for (int act = 0; act < 60; act++) {
            publish_some(world, &plot);
            disturb(world, &plot);
            reshape(world, &change);
            pass(world, WEIR_MILLIS(pick(world, 700)));
        }
        heal_and_finish(world, &plot);
        world_free(world);
        buffer_free(&plot.options);
    }
}

int main(int argc, char **argv)
{
    first_seed = argc > 1 ? strtoull(argv[1], NULL, 10) : first_seed;
    seed_count = argc > 2 ? strtoull(argv[2], NULL, 10) : argc > 1 ? 1 : seed_count;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_world_stays_safe_and_finishes_once_it_heals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
