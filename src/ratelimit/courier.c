#include "ratelimit/courier.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "io/thread.h"

#define LONGEST_NAME 500
#define TICK WEIR_SECONDS(1)
#define SWEEP_PERIOD WEIR_SECONDS(3)
#define NO_CEILING 1e30

static const struct backoff reconnection = {WEIR_MILLIS(50), WEIR_SECONDS(1)};

struct courier {
    /* Fixed once it is open. */
    struct courier_client *client;
    const struct limit_store_kind *kind;
    struct limit_store_name store;
    char *address, *name;
    struct logger logger;
    enum limit_outage outage;
    locale_t locale;
    pthread_t thread;

    /* The thread's own. */
    void *connection;
    uint32_t connections;
    bool has_drawn;
    uint32_t failures; /* in a row */
    uint64_t random;
    weir_time retry_at, tick_at, sweep_at;
    weir_error error;
    const char *news; /* a tag's bucket whose new rate is yet to be logged */
    double new_rate;

    /* Under the client's lock. */
    pthread_cond_t roused, settled;
    struct list posted;
    bool opened, busy, down, closing;
};

struct trip {
    size_t count;
    struct account *accounts[LIMIT_STORE_MOST_DRAWS];
    struct draw draws[LIMIT_STORE_MOST_DRAWS];
};

void courier_post(struct courier *courier, struct account *account)
{
    if (!account->link.list) {
        list_append(&courier->posted, &account->link);
        pthread_cond_signal(&courier->roused);
    }
}

void courier_flush(struct courier *courier)
{
    while ((courier->posted.first || courier->busy) && !courier->down) {
        thread_wait(&courier->settled, courier->client->lock, NEVER);
    }
}

static void disconnect(struct courier *courier)
{
    if (courier->connection) {
        courier->kind->close(courier->connection);
        courier->connection = NULL;
    }
    courier->connections++;
}

static bool exchange(struct courier *courier, struct draw *draws, size_t count,
                     weir_duration *round_trip)
{
    const struct limit_store_kind *kind = courier->kind;
    weir_error *error = &courier->error;
    bool fine = courier->connection ||
                kind->connect(&courier->connection, courier->address, error) == WEIR_OK;
    weir_time sent = clock_now();
    fine = fine && kind->draw(courier->connection, courier->name, draws, count, error) == WEIR_OK;
    *round_trip = clock_now() - sent;
    for (size_t i = 0; fine && i < count; i++) {
        const struct terms *terms = &draws[i].answer.terms;
        fine = isfinite(terms->rate + terms->burst + draws[i].answer.level) && terms->rate >= 0;
        if (!fine) {
            error_format(error, WEIR_INVALID, "the stored limit %s is damaged; delete it",
                         courier->name);
        }
    }
    if (!fine) {
        disconnect(courier);
    }
    return fine;
}

static struct draw draw_for(const struct courier *courier, struct account *account, weir_time now)
{
    struct draw draw = {.bucket = account->bucket,
                        .terms = account->terms,
                        .credits = account->stock.order,
                        .ceiling = NO_CEILING};
    if (account->connection != 0 && account->connection != courier->connections) {
        draw.ceiling =
            account->level + to_seconds(MAX(now - account->level_at, 0)) * account->terms.rate;
    }
    if (account->paused_until > now) {
        draw.pause = MIN(account->paused_until - now, RATE_MOST) / 1000;
    }
    account->declared = false;
    account->travelling = true;
    return draw;
}

static void deliver(struct courier *courier, struct account *account, const struct draw *draw,
                    weir_duration round_trip, weir_time now)
{
    const struct terms *terms = &draw->answer.terms;
    bool outdated = draw->terms.stamp != 0 && draw->terms.stamp != terms->stamp;
    bool new_terms = outdated && !account->declared;
    weir_duration pause = MIN(MAX(draw->answer.pause, 0), RATE_MOST / 1000) * 1000;
    if (new_terms && terms->rate != account->terms.rate) {
        courier->news = account->bucket;
        courier->new_rate = terms->rate;
    }
    if (!account->declared) {
        account->terms = *terms;
    }
    account->level = draw->answer.level;
    account->level_at = now + pause;
    account->connection = courier->connections;
    if (pause > 0) {
        account->stock.not_before = now + pause;
    }
    if (draw->credits > 0 && (outdated || terms->rate == 0)) {
        account->stock.order = 0;
    } else if (draw->credits > 0) {
        struct receipt receipt = {draw->answer.level, terms->rate, pause, round_trip};
        stock_receive(&account->stock, receipt, now);
    }
    if (courier->client->answered) {
        courier->client->answered(courier->client, account, new_terms, now);
    }
}

static void report(const struct courier *courier, bool down)
{
    static const char *const meanwhile[] = {
        [LIMIT_OUTAGE_PAUSE] = "nothing starts",
        [LIMIT_OUTAGE_SHARE] = "this process keeps to its share of the rate",
        [LIMIT_OUTAGE_FULL] = "this process uses the whole rate",
    };
    if (down) {
        log_warning(&courier->logger, "limit store %s: %s; until it is back, %s (limit-outage)",
                    courier->store.text, courier->error.message, meanwhile[courier->outage]);
    } else {
        log_info(&courier->logger, "limit store %s is back", courier->store.text);
    }
}

static void make_trip(struct courier *courier, weir_time now)
{
    struct trip trip = {0};
    for (; courier->posted.first && trip.count < LIMIT_STORE_MOST_DRAWS; trip.count++) {
        trip.accounts[trip.count] = LIST_SHIFT(&courier->posted, struct account, link);
        trip.draws[trip.count] = draw_for(courier, trip.accounts[trip.count], now);
    }
    courier->busy = courier->has_drawn = true;
    bool was_down = courier->down;
    pthread_mutex_unlock(courier->client->lock);

    weir_duration round_trip;
    bool fine = exchange(courier, trip.draws, trip.count, &round_trip);
    courier->failures = fine ? 0 : courier->failures + 1;
    /* One failure may be no more than a connection that has gone stale. */
    bool down = courier->failures > 1;
    if (down != was_down) {
        report(courier, down);
    }

    pthread_mutex_lock(courier->client->lock);
    now = clock_now();
    courier->busy = false;
    courier->down = down;
    if (down != was_down) {
        courier->client->turned(courier->client, down, now);
    }
    for (size_t i = 0; i < trip.count; i++) {
        trip.accounts[i]->travelling = false;
        if (fine) {
            deliver(courier, trip.accounts[i], &trip.draws[i], round_trip, now);
        } else {
            courier_post(courier, trip.accounts[i]);
        }
    }
    courier->retry_at =
        down ? now + backoff_delay(reconnection, courier->failures - 1, &courier->random) : 0;
    pthread_cond_broadcast(&courier->settled);
}

static void tick(struct courier *courier, weir_time now)
{
    courier->tick_at = now + TICK;
    courier->client->tick(courier->client, now);
    if (courier->client->has_keys && courier->has_drawn && courier->kind->sweep &&
        courier->connection && now >= courier->sweep_at) {
        courier->sweep_at = now + SWEEP_PERIOD;
        pthread_mutex_unlock(courier->client->lock);
        if (courier->kind->sweep(courier->connection, &courier->error) != WEIR_OK) {
            disconnect(courier);
        }
        pthread_mutex_lock(courier->client->lock);
    }
}

static void tell_news(struct courier *courier)
{
    const char *tag = strchr(courier->news, ':');
    courier->news = NULL;
    pthread_mutex_unlock(courier->client->lock);
    log_info(&courier->logger, "another process has set the limit to %s%s%g/s", tag ? tag + 1 : "",
             tag ? "=" : "", courier->new_rate);
    pthread_mutex_lock(courier->client->lock);
}

static void serve(struct courier *courier)
{
    while (!courier->closing || (courier->posted.first && courier->connection)) {
        weir_time now = clock_now();
        weir_time next_trip = courier->posted.first ? courier->retry_at : NEVER;
        if (courier->news) {
            tell_news(courier);
        } else if (now >= courier->tick_at && !courier->closing) {
            tick(courier, now);
        } else if (now >= next_trip) {
            make_trip(courier, now);
        } else {
            thread_wait(&courier->roused, courier->client->lock, MIN(next_trip, courier->tick_at));
        }
    }
}

static void *run(void *argument)
{
    struct courier *courier = argument;
    uselocale(courier->locale);
    /* A draw of nothing finds a missing permission now, and leaves a bucket that is forgotten. */
    struct draw probe = {.bucket = KEY_BUCKET_PREFIX, .terms = {1, 1, 0}, .ceiling = NO_CEILING};
    weir_duration round_trip;
    bool fine = exchange(courier, &probe, 1, &round_trip);
    courier->tick_at = clock_now() + TICK;

    pthread_mutex_lock(courier->client->lock);
    courier->opened = true;
    courier->down = !fine;
    pthread_cond_broadcast(&courier->settled);
    if (fine) {
        serve(courier);
    }
    pthread_mutex_unlock(courier->client->lock);
    disconnect(courier);
    uselocale(LC_GLOBAL_LOCALE);
    return NULL;
}

static void courier_free(struct courier *courier)
{
    pthread_cond_destroy(&courier->roused);
    pthread_cond_destroy(&courier->settled);
    if (courier->locale) {
        freelocale(courier->locale);
    }
    free(courier->address);
    free(courier->name);
    free(courier);
}

void courier_close(struct courier *courier)
{
    if (courier) {
        pthread_mutex_lock(courier->client->lock);
        courier->closing = true;
        pthread_cond_signal(&courier->roused);
        pthread_mutex_unlock(courier->client->lock);
        pthread_join(courier->thread, NULL);
        courier_free(courier);
    }
}

static weir_status await_opening(struct courier *courier, weir_error *error)
{
    pthread_mutex_lock(courier->client->lock);
    while (!courier->opened) {
        thread_wait(&courier->settled, courier->client->lock, NEVER);
    }
    bool down = courier->down;
    pthread_mutex_unlock(courier->client->lock);
    return down ? error_set(error, courier->error.status, "limit store: %s", courier->error.message)
                : WEIR_OK;
}

weir_status courier_open(struct courier **courier, const struct settings *settings,
                         struct courier_client *client, weir_error *error)
{
    *courier = NULL;
    const char *name = settings->limit_name ? settings->limit_name : settings->name;
    if (!name || !*name || strlen(name) > LONGEST_NAME) {
        return error_set(error, WEIR_INVALID, "a shared limit needs a name of 1 to %d bytes",
                         LONGEST_NAME);
    }
    struct courier *made = malloc(sizeof *made);
    if (!made) {
        return error_no_memory(error);
    }
    *made = (struct courier){
        .client = client,
        .address = strdup(settings->limit_store),
        .name = strdup(name),
        .logger = settings->logger,
        .outage = settings->limit_outage,
        .locale = newlocale(LC_ALL_MASK, "C", NULL),
        .connections = 1,
        .random = (uint64_t)clock_now(),
    };
    pthread_cond_init(&made->roused, NULL);
    pthread_cond_init(&made->settled, NULL);
    weir_status status = made->address && made->name && made->locale
                             ? limit_store_find(made->address, &made->kind, &made->store, error)
                             : error_no_memory(error);
    if (status == WEIR_OK) {
        status = thread_start(&made->thread, run, made, error);
    }
    if (status != WEIR_OK) {
        courier_free(made);
        return status;
    }
    status = await_opening(made, error);
    if (status != WEIR_OK) {
        courier_close(made);
        return status;
    }
    *courier = made;
    return WEIR_OK;
}
