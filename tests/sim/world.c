/* The clock, the processes, and the books. */
#include "world.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "config/config.h"
#include "ratelimit/limiter.h"

#define MAX_DELIVERY_TIME WEIR_SECONDS(20)
#define MAX_TURNS_AN_INSTANT 100000

struct event {
    struct heap_node node;
    struct process *process;
    unsigned life;
    step *what;
    void *job;
};

void world_fail(const struct world *world, const char *what, const char *file, int line)
{
    weir_bytes log = buffer_bytes(&world->log);
    weir_bytes heading = bytes_cut(&log, '\n');
    size_t shown = MIN(log.size, 1500);
    fprintf(stderr, "%.*s\n...%s", (int)heading.size, heading.data,
            log.data ? log.data + log.size - shown : "\n");
    fprintf(stderr, "%s:%d: seed %llu, at %.6f s: broken: %s\n", file, line,
            (unsigned long long)world->seed, to_seconds(world->now - EPOCH), what);
    fail();
    abort();
}

struct world *world_new(struct world description)
{
    struct world *world = malloc(sizeof *world);
    assert_non_null(world);
    *world = description;
    world->now = EPOCH;
    world->random = world->seed;
    world->visibility = world->visibility ? world->visibility : WEIR_SECONDS(30);
    world->latency = world->latency ? world->latency : WEIR_MILLIS(1);
    world->capacity = world->capacity ? world->capacity : 5000;
    world->items = calloc((size_t)world->capacity, sizeof *world->items);
    assert_non_null(world->items);
    for (size_t i = 0; i < MAX_KEYS; i++) {
        world->last_of_key[i] = -1;
    }
    world->groups = calloc(MAX_GROUPS, sizeof *world->groups);
    assert_non_null(world->groups);
    database_create(world);
    trace_begin(world);
    return world;
}

void world_free(struct world *world)
{
    for (size_t i = 0; i < MAX_PROCESSES; i++) {
        kill_process(&world->processes[i]);
    }
    for (struct heap_node *node; (node = heap_take(&world->events, NEVER));) {
        free(CONTAINER_OF(node, struct event, node));
    }
    trace_end(world);
    buffer_free(&world->log);
    for (size_t i = 0; i < MAX_ROWS; i++) {
        buffer_free(&world->rows[i].marks);
    }
    free(world->groups);
    free(world->stored);
    free(world->starts);
    free(world->items);
    free(world);
}

struct item *publish(struct world *world, int count, int key)
{
    struct item *first = &world->items[world->count];
    assert_true(world->count + count <= world->capacity);
    for (int i = 0; i < count; i++) {
        first[i] = (struct item){.index = world->count++,
                                 .key = key,
                                 .previous = key == NO_KEY ? -1 : world->last_of_key[key],
                                 .body = "{}",
                                 .published = world->now};
        if (key != NO_KEY) {
            world->last_of_key[key] = first[i].index;
        }
    }
    return first;
}

struct item *item_of(struct world *world, const weir_message *message)
{
    return &world->items[strtol(message->id.data, NULL, 10)];
}

weir_message *wrap(struct message_batch *batch, const struct item *item)
{
    weir_message *message = message_batch_add(batch);
    assert_non_null(message);
    message->id = arena_format(&batch->arena, "%d", item->index);
    if (item->key != NO_KEY) {
        message->key = arena_format(&batch->arena, "k%d", item->key);
    }
    message->body = arena_copy(&batch->arena, bytes_of(item->body));
    message->defect = item->defect;
    message->position = (struct position){item->index + 1, {(uint64_t)item->index + 1}};
    return message;
}

uint64_t hash_of(const struct item *item)
{
    char text[24];
    bool keyed = item->key != NO_KEY;
    snprintf(text, sizeof text, "%s%d", keyed ? "k" : "", keyed ? item->key : item->index);
    return bytes_hash(bytes_of(text), 0);
}

bool is_finished(const struct process *process, const struct item *item)
{
    const struct settings *settings = &process->settings;
    bool may_drop =
        settings->dead_letter == DEAD_LETTER_DROP ||
        (settings->dead_letter == DEAD_LETTER_NONE && process->world->shape == SHAPE_SINGLE);
    bool filtered = settings->filter.values.count > 0 && strstr(item->body, "skip");
    unsigned done = process->world->results ? item->results : item->successes;
    return done > 0 || item->dead || item->redriven || filtered ||
           (may_drop && (item->starts > 0 || item->defect));
}

bool is_safe(const struct process *process, const struct item *item)
{
    return is_finished(process, item) || (item->waiting && !item->running_copy);
}

int count_dead(const struct world *world)
{
    int count = 0;
    for (int i = 0; i < world->count; i++) {
        count += world->items[i].dead ? 1 : 0;
    }
    return count;
}

void disturb_until(struct world *world, weir_time until)
{
    world->disturbed_at = MAX(world->disturbed_at, until);
    for (size_t i = world->start_count; i-- > 0;) {
        struct item *item = &world->items[world->starts[i].item];
        if (world->starts[i].at < world->now - MAX_DELIVERY_TIME) {
            break;
        }
        if (item->successes > 0 && item->reported >= world->now - WEIR_SECONDS(1)) {
            item->may_repeat = true;
        }
    }
}

bool faults(struct world *world)
{
    bool fault = chance(world, world->faults);
    if (fault) {
        disturb_until(world, world->now);
    }
    return fault;
}

bool chance(struct world *world, unsigned percent)
{
    return random_below(&world->random, 100) < percent;
}

weir_duration latency(struct world *world)
{
    uint64_t spread = world->jitter ? 4 * (uint64_t)world->latency : 0;
    return world->latency + (weir_duration)random_below(&world->random, spread);
}

void later(struct process *process, weir_duration delay, step *what, void *job)
{
    struct event *event = malloc(sizeof *event);
    assert_non_null(event);
    *event = (struct event){.process = process, .life = process->life, .what = what, .job = job};
    heap_put(&process->world->events, &event->node, process->world->now + delay);
}

static void finish(struct process *process, void *job)
{
    (void)process;
    job_finish(job, ((struct job *)job)->outcome);
}

void answer(struct process *process, struct job *job, enum outcome outcome)
{
    job->outcome = outcome;
    later(process, latency(process->world), finish, job);
}

bool fails(struct process *process, struct job *job)
{
    if (!faults(process->world)) {
        return false;
    }
    error_format(&job->error, WEIR_IO, "a simulated fault");
    answer(process, job, OUTCOME_AGAIN);
    return true;
}

void poke(struct process *process)
{
    process->next_turn = process->world->now;
}

static void hurry(void *process)
{
    poke(process);
}

static bool shares_gates(void *process)
{
    return ((struct process *)process)->world->shares_gates;
}

static void tell_reader(void *user, const weir_error *error)
{
    struct process *process = user;
    check(process->world, error->status != WEIR_OK);
    trace_call(process, "tell", error->status, 0);
    process->errors_told++;
}

static void write_log(weir_log_level level, const char *line, void *user)
{
    struct process *process = user;
    struct world *world = process->world;
    trace_call(process, line, level, 0);
    if (strstr(line, "gave up segment")) { /* as when a rebalance cannot wait for a delivery */
        disturb_until(world, world->now);
    }
    buffer_format(&world->log, "%.6f [%d] %s\n", to_seconds(world->now - EPOCH),
                  (int)(process - world->processes), line);
}

bool logged(const struct world *world, const char *text)
{
    return strstr(buffer_bytes(&world->log).data, text) != NULL;
}

static uint32_t gate_request(void *self, uint32_t amount, weir_time now, weir_time *retry_at)
{
    struct process *process = self;
    (void)now;
    (void)retry_at;
    trace_call(process, "request", amount, 0);
    amount = MIN(amount, process->gate_limit - MIN(process->gate_limit, process->permits));
    process->permits += amount;
    return amount;
}

static void gate_release(void *self, uint32_t amount, weir_release_reason reason)
{
    struct process *process = self;
    trace_call(process, "release", amount, reason);
    check(process->world, amount <= process->permits);
    process->permits -= amount;
}

static const weir_gate_ops gate_ops = {sizeof gate_ops, gate_request, gate_release, NULL, NULL};

static void configure(struct process *process, const char *options)
{
    struct world *world = process->world;
    weir_error error;
    process->config = weir_config_new();
    for (weir_bytes rest = bytes_of(options); rest.size > 0;) {
        weir_bytes value = bytes_trim(bytes_cut(&rest, ';'));
        weir_bytes name = bytes_cut(&value, '=');
        char texts[2][200];
        snprintf(texts[0], sizeof texts[0], "%.*s", BYTES_ARG(name));
        snprintf(texts[1], sizeof texts[1], "%.*s", BYTES_ARG(value));
        if (name.size > 0 && weir_config_set(process->config, texts[0], texts[1], &error)) {
            fail_msg("%s", error.message);
        }
    }
    struct settings *settings = &process->settings;
    bool queue = world->shape == SHAPE_QUEUE;
    *settings = *config_settings(process->config);
    settings->name = "simulated";
    settings->wants_results |= world->results != SAVE_NOTHING || strstr(options, "result:");
    settings->store = world->limits_store;
    settings->follows_limits = world->retries_letters;
    settings->logger = (struct logger){write_log, process, WEIR_LOG_INFO};
    settings->batch = settings->batch ? settings->batch : queue ? 10 : 100;
    settings->poll_period = settings->poll_period ? settings->poll_period : WEIR_MILLIS(250);
    settings->max_outage = settings->max_outage ? settings->max_outage : WEIR_FOREVER;
    bool has_deadline = settings->retry_for != WEIR_FOREVER;
    if (!config_is_set(process->config, "max-waiting-bytes")) {
        settings->max_waiting_bytes = queue && !world->segmented && !has_deadline ? 0 : 1024 * MIB;
    }
    if (world->old_store) {
        settings->max_waiting_bytes = 0;
    }
    if (settings->attempts == 0 && has_deadline) {
        settings->attempts = UNLIMITED_ATTEMPTS;
    }
    if (settings->attempts == 0) {
        settings->attempts = queue && !world->has_store ? 1 : 5;
    }
    if (settings->dead_letter == DEAD_LETTER_DEFAULT) {
        settings->dead_letter = world->has_store ? DEAD_LETTER_STORE : DEAD_LETTER_NONE;
    }
    if (settings->order == ORDER_DEFAULT) {
        settings->order = (!queue || world->fifo) && !world->stream ? ORDER_KEY : ORDER_NONE;
    }
}

static bool can_wait_in_store(const struct process *process)
{
    const struct world *world = process->world;
    bool in_order =
        world->shape != SHAPE_QUEUE && (world->sink.keeps_order || world->sink.transactional);
    return world->has_store && !world->old_store && !in_order &&
           process->settings.order != ORDER_ALL &&
           process->settings.dead_letter != DEAD_LETTER_NONE;
}

struct process *start(struct world *world, const char *options)
{
    struct process *process = world->processes;
    while (process->engine) {
        process++;
    }
    *process = (struct process){.world = world,
                                .life = process->life + 1,
                                .gate = {&gate_ops, process, "the test's", 0},
                                .gate_limit = UINT32_MAX};
    configure(process, options);
    if (world->segmented) {
        outbox_attach(process);
    } else {
        (world->shape == SHAPE_QUEUE ? broker_attach : journal_attach)(process);
    }
    database_attach(process);
    stored_attach(process);
    saved_attach(process);
    service_attach(process);
    assert_int_equal(limiter_open(&process->limiter, &process->settings, NULL), WEIR_OK);
    struct loop *loop = world->wakes_loops ? (struct loop *)process : NULL;
    assert_int_equal(rate_limit_open(&process->rate_limit, process->limiter, loop, NULL), WEIR_OK);
    assert_int_equal(key_rate_limit_open(&process->key_rate_limit, &process->settings, NULL, NULL),
                     WEIR_OK);
    assert_int_equal(limiter_use_store(process->limiter, &process->settings, true, NULL), WEIR_OK);
    process->engine = engine_new(&(struct engine_parts){
        .settings = &process->settings,
        .source = &process->source,
        .sink = &process->sink,
        .store = world->has_store ? &process->store : NULL,
        .waiting = can_wait_in_store(process) ? &process->waiting : NULL,
        .result_output = world->results == SAVE_TO_OUTPUT ? &process->result_output : NULL,
        .rate_limit = process->rate_limit,
        .key_rate_limit = process->key_rate_limit,
        .seed = random_next(&world->random),
        .gates = &process->gate,
        .gate_count = 1,
        .user = process,
        .shares_gates = shares_gates,
        .hurry = hurry,
        .tell_reader = world->stream ? tell_reader : NULL,
    });
    assert_non_null(process->engine);
    poke(process);
    journal_rebalance(world);
    return process;
}

void set_paused(struct process *process, bool paused, int key)
{
    char text[24];
    snprintf(text, sizeof text, "k%d", key);
    weir_bytes name = bytes_of(text);
    struct pauses pauses = {.all = paused && key == NO_KEY,
                            .keys = &name,
                            .key_count = paused && key != NO_KEY ? 1 : 0};
    engine_set_pauses(process->engine, &pauses, process->world->now);
    poke(process);
}

void stop(struct process *process)
{
    engine_stop(process->engine, process->world->now + process->settings.stop_timeout);
    poke(process);
}

static void end_process(struct process *process)
{
    arena_free(&process->assigned_marks);
    process->polls = (struct list){0};
    engine_free(process->engine);
    process->engine = NULL;
    check(process->world, process->permits == 0);
    key_rate_limit_close(process->key_rate_limit);
    rate_limit_close(process->rate_limit);
    weir_limiter_unref(process->limiter);
    weir_config_free(process->config);
    journal_rebalance(process->world);
}

void kill_process(struct process *process)
{
    if (process->engine) {
        disturb_until(process->world, process->world->now);
        end_process(process);
    }
}

static void turn(struct process *process)
{
    struct world *world = process->world;
    process->next_turn = engine_turn(process->engine, world->now);
    process->stats = *engine_stats(process->engine);
    trace_call(process, "turn", process->next_turn, 0);
    trace_bytes(process, &process->stats, sizeof process->stats);
    world->max_bytes = MAX(world->max_bytes, process->stats.held_bytes);
    const char *miscounted = engine_check(process->engine);
    if (miscounted) {
        world_fail(world, miscounted, __FILE__, __LINE__);
    }
    /* A permit is in a message or in an open fetch, or else it has leaked. */
    check(world, process->permits <= process->stats.held + process->asking);
    if (engine_done(process->engine, &process->result)) {
        trace_call(process, process->result.message, process->result.status, 0);
        process->ended = world->now;
        if (process->result.status != WEIR_OK) {
            disturb_until(world, world->now);
        }
        end_process(process);
    }
    if (world->watch) {
        world->watch(world);
    }
}

static weir_time turn_due(const struct process *process)
{
    return process->engine ? MAX(process->next_turn, process->frozen_until) : NEVER;
}

/* Does the next thing that is due by `until`. False if there is none. */
static bool advance(struct world *world, weir_time until)
{
    struct process *soonest = world->processes;
    for (size_t i = 1; i < MAX_PROCESSES; i++) {
        soonest =
            turn_due(&world->processes[i]) < turn_due(soonest) ? &world->processes[i] : soonest;
    }
    weir_time due = MAX(world->now, MIN(turn_due(soonest), heap_lowest(&world->events)));
    if (due > until) {
        return false;
    }
    world->turns_now = due == world->now ? world->turns_now + 1 : 0;
    check(world, world->turns_now < MAX_TURNS_AN_INSTANT);
    world->now = due;
    if (world->store_down && world->disturbed_at < due) {
        disturb_until(world, due + WEIR_MILLIS(100));
    }
    struct heap_node *node = heap_take(&world->events, due);
    if (!node) {
        world->turns++;
        turn(soonest);
        return true;
    }
    struct event event = *CONTAINER_OF(node, struct event, node);
    free(CONTAINER_OF(node, struct event, node));
    if (event.process->engine && event.process->life == event.life) {
        event.what(event.process, event.job);
    }
    return true;
}

void pass(struct world *world, weir_duration duration)
{
    weir_time until = world->now + duration;
    broker_serve(world);
    while (advance(world, until)) {
    }
    world->now = until;
}

weir_duration pass_until_safe(struct world *world, weir_duration max)
{
    weir_time began = world->now;
    broker_serve(world);
    for (int i = 0; i < world->count;) {
        const struct process *judge = world->processes;
        if (is_finished(judge, &world->items[i])) {
            i++;
        } else if (!advance(world, began + max)) {
            fprintf(stderr, "item %d is not safe\n", i);
            world_fail(world, "every item is safe in time", __FILE__, __LINE__);
        }
    }
    return world->now - began;
}

weir_duration pass_until_ended(struct process *process, weir_duration max)
{
    struct world *world = process->world;
    weir_time began = world->now;
    broker_serve(world);
    while (process->engine) {
        check(world, advance(world, began + max));
    }
    return world->now - began;
}

size_t max_starts_within(const struct world *world, weir_duration span, int key)
{
    size_t max = 0;
    size_t inside = 0;
    for (size_t last = 0, first = 0; last < world->start_count; last++) {
        inside += key == NO_KEY || world->items[world->starts[last].item].key == key;
        for (; world->starts[last].at - world->starts[first].at > span; first++) {
            inside -= key == NO_KEY || world->items[world->starts[first].item].key == key;
        }
        max = MAX(max, inside);
    }
    return max;
}
