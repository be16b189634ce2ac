/* A consumer: the runner on the caller's thread, and what other threads may ask of it. */
#include <signal.h>
#include <stdlib.h>
#include <weir/admin.h>

#include "base/error.h"
#include "base/limit.h"
#include "config/config.h"
#include "config/option.h"
#include "io/thread.h"
#include "ratelimit/limiter.h"
#include "runtime/runner.h"

#define DESCRIPTION_WAIT WEIR_SECONDS(1)

struct weir_consumer {
    struct runner runner;
    atomic_uint stops;
    atomic_bool has_run;
    atomic_bool has_mail; /* something below is waiting for the loop */

    /* Under the runner's mutex. */
    uint32_t concurrency, max_in_flight;
    struct buffer description;
    uint64_t descriptions;
    pthread_cond_t described;

    pthread_mutex_t changing;
    weir_config *changed; /* the options, with every live change */
};

weir_status weir_config_check(const weir_config *config, weir_error *error)
{
    struct plan plan;
    weir_status status = plan_make(&plan, config, PURPOSE_CONSUME, error);
    plan_free(&plan);
    return status;
}

weir_status weir_config_probe(const weir_config *config, weir_error *error)
{
    struct runner runner;
    weir_status status = runner_plan(&runner, config, PURPOSE_CONSUME, error);
    if (status == WEIR_OK) {
        status = runner_connect(&runner, true, NULL, NULL, error);
    }
    runner_free(&runner);
    return status;
}

static weir_status open_for(weir_consumer **out, const weir_config *config, enum purpose purpose,
                            const char *id, const char *key, weir_error *error)
{
    *out = NULL;
    weir_consumer *consumer = malloc(sizeof *consumer);
    if (!consumer) {
        return error_no_memory(error);
    }
    *consumer = (weir_consumer){.described = PTHREAD_COND_INITIALIZER,
                                .changing = PTHREAD_MUTEX_INITIALIZER};
    struct runner *runner = &consumer->runner;
    weir_status status = runner_plan(runner, config, purpose, error);
    if (status == WEIR_OK) {
        status = runner_connect(runner, false, id, key, error);
    }
    if (status == WEIR_OK) {
        status = runner_start(runner, NULL, error);
    }
    if (status != WEIR_OK) {
        weir_consumer_free(consumer);
        return status;
    }
    consumer->concurrency = runner->plan.settings.concurrency;
    consumer->max_in_flight = runner->plan.settings.max_in_flight;
    *out = consumer;
    return WEIR_OK;
}

weir_status weir_consumer_open(weir_consumer **consumer, const weir_config *config,
                               weir_error *error)
{
    return open_for(consumer, config, PURPOSE_CONSUME, NULL, NULL, error);
}

weir_status weir_consumer_open_retry(weir_consumer **consumer, const weir_config *config,
                                     const char *id, const char *key, weir_error *error)
{
    return open_for(consumer, config, PURPOSE_RETRY, id, key, error);
}

void weir_consumer_free(weir_consumer *consumer)
{
    if (consumer) {
        runner_free(&consumer->runner);
        weir_config_free(consumer->changed);
        buffer_free(&consumer->description);
        pthread_cond_destroy(&consumer->described);
        pthread_mutex_destroy(&consumer->changing);
        free(consumer);
    }
}

static void read_mail(weir_consumer *consumer)
{
    struct runner *runner = &consumer->runner;
    pthread_mutex_lock(&runner->mutex);
    engine_set_limits(runner->engine, consumer->concurrency, consumer->max_in_flight);
    buffer_clear(&consumer->description);
    engine_describe(runner->engine, &consumer->description);
    consumer->descriptions++;
    pthread_cond_broadcast(&consumer->described);
    pthread_mutex_unlock(&runner->mutex);
}

static void run_engine(weir_consumer *consumer, weir_error *result)
{
    struct runner *runner = &consumer->runner;
    weir_time now = clock_now();
    for (;;) {
        unsigned stops = atomic_load(&consumer->stops);
        if (stops > 0) {
            weir_duration grace = stops > 1 ? 0 : runner->plan.settings.stop_timeout;
            engine_stop(runner->engine, time_after(now, grace));
        }
        if (atomic_load(&consumer->has_mail) && atomic_exchange(&consumer->has_mail, false)) {
            read_mail(consumer);
        }
        weir_time next = runner_turn(runner, now);
        if (engine_done(runner->engine, result)) {
            break;
        }
        now = runner_wait(runner, now, next);
    }
    read_mail(consumer);
    /* Leave the store and the group now, unless that would mean waiting for a handler. */
    if (!engine_has_stragglers(runner->engine)) {
        runner_disconnect(runner);
    }
}

weir_status weir_consumer_run(weir_consumer *consumer, weir_error *error)
{
    if (atomic_exchange(&consumer->has_run, true)) {
        return error_set(error, WEIR_CLOSED, "a consumer runs once; open another");
    }
    /* A worker that dies must give this thread EPIPE, and not end the program. */
    sigset_t pipes;
    sigset_t before;
    sigemptyset(&pipes);
    sigaddset(&pipes, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipes, &before);

    weir_error result;
    run_engine(consumer, &result);

    while (!sigismember(&before, SIGPIPE) &&
           sigtimedwait(&pipes, NULL, &(struct timespec){0}) > 0) {
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result.status == WEIR_OK ? WEIR_OK : error_copy(error, &result);
}

void weir_consumer_stop(weir_consumer *consumer)
{
    atomic_fetch_add(&consumer->stops, 1);
    loop_wake(&consumer->runner.loop);
}

const char *weir_consumer_name(const weir_consumer *consumer)
{
    return consumer->runner.plan.settings.name;
}

void weir_consumer_stats(weir_consumer *consumer, weir_stats *stats)
{
    runner_stats(&consumer->runner, stats);
}

static void post(weir_consumer *consumer)
{
    atomic_store(&consumer->has_mail, true);
    loop_wake(&consumer->runner.loop);
}

weir_status weir_consumer_describe(weir_consumer *consumer, char **json, weir_error *error)
{
    struct runner *runner = &consumer->runner;
    struct buffer out = {0};
    weir_time deadline = clock_now() + DESCRIPTION_WAIT;
    buffer_format(&out, "{\"system\":\"%s\",", runner->plan.source_traits.system);
    pthread_mutex_lock(&runner->mutex);
    uint64_t seen = consumer->descriptions;
    post(consumer);
    while (runner->stats_at != NEVER && consumer->descriptions == seen &&
           thread_wait(&consumer->described, &runner->mutex, deadline)) {
    }
    bool known = consumer->description.size > 0 && !consumer->description.failed;
    buffer_add_text(&out, known ? consumer->description.data : "\"segments\":[],\"keys\":[]");
    pthread_mutex_unlock(&runner->mutex);
    buffer_add_char(&out, '}');
    if (out.failed) {
        buffer_free(&out);
    }
    *json = out.data;
    return *json ? WEIR_OK : error_no_memory(error);
}

static weir_status apply(weir_consumer *consumer, const char *option, const struct plan *wanted,
                         const char *value, weir_error *error)
{
    struct runner *runner = &consumer->runner;
    const struct settings *settings = &wanted->settings;
    bool rate = strcmp(option, "rate") == 0;
    if (rate || strcmp(option, "key-rate") == 0) {
        struct limit_facts facts = {.unlimited = true};
        if (value && limit_check(value, &facts, NULL) == WEIR_OK && !facts.unlimited &&
            facts.bytes != runner->plan.settings.cost.bytes &&
            !config_is_set(wanted->config, "cost")) {
            return error_set(error, WEIR_UNSUPPORTED,
                             "%s: a change between bytes and credits needs a restart", option);
        }
        return rate ? weir_limiter_set(runner->limiter, value ? value : "unlimited", error)
                    : key_rate_limit_set(runner->key_rate_limit, settings->key_rate, error);
    }
    pthread_mutex_lock(&runner->mutex);
    consumer->concurrency = settings->concurrency;
    consumer->max_in_flight = settings->max_in_flight;
    pthread_mutex_unlock(&runner->mutex);
    return WEIR_OK;
}

/* A change must pass every check that it would have had to at the start. */
static weir_status change(weir_consumer *consumer, const char *option, const char *value,
                          weir_error *error)
{
    const struct plan *first = &consumer->runner.plan;
    struct plan wanted = {0};
    weir_config *config = NULL;
    weir_status status =
        config_copy(&config, consumer->changed ? consumer->changed : first->config, error);
    /* A limiter of the program's own is changed in place, and checks the text itself. */
    if (status == WEIR_OK && !(first->settings.limiter && strcmp(option, "rate") == 0)) {
        status = weir_config_set(config, option, value, error);
    }
    if (status == WEIR_OK) {
        status = plan_make(&wanted, config, first->purpose, error);
    }
    if (status == WEIR_OK) {
        status = apply(consumer, option, &wanted, value, error);
    }
    plan_free(&wanted);
    weir_config_free(status == WEIR_OK ? consumer->changed : config);
    if (status == WEIR_OK) {
        consumer->changed = config;
        post(consumer);
    }
    return status;
}

weir_status weir_consumer_set(weir_consumer *consumer, const char *option, const char *value,
                              weir_error *error)
{
    const struct option *found = option_find(option);
    if (!found) {
        return option_unknown(option, option, error);
    }
    if (!found->live) {
        return error_set(
            error, WEIR_UNSUPPORTED,
            "%s: needs a restart; rate, key-rate, concurrency and max-in-flight change live",
            found->about.name);
    }
    pthread_mutex_lock(&consumer->changing);
    weir_status status = change(consumer, found->about.name, value, error);
    pthread_mutex_unlock(&consumer->changing);
    return status;
}
