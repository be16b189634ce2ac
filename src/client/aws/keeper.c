/* The old credentials stay in use until new ones come, even past their time: AWS is the judge. */
#include "client/aws/keeper.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/random.h"
#include "base/units.h"
#include "client/aws/fault.h"
#include "io/clock.h"
#include "io/workers.h"

static const struct backoff retries = {WEIR_SECONDS(1), WEIR_SECONDS(60)};

struct aws_refresh {
    struct aws_keeper *keeper;
    uv_timer_t timer;
    struct workers *workers; /* started when first needed */
    struct task task;
    bool running;
    uint32_t failures;
    uint64_t random;
    atomic_bool closing;

    /* The worker's, while it runs. */
    struct aws_search search;
    struct aws_credentials found;
    weir_status status;
    weir_error error;
};

static void on_timer(uv_timer_t *timer)
{
    aws_keeper_refresh(CONTAINER_OF(timer, struct aws_refresh, timer)->keeper);
}

static void refresh_after(struct aws_refresh *refresh, weir_duration wait)
{
    uv_timer_stop(&refresh->timer);
    if (wait != WEIR_FOREVER) {
        uv_update_time(refresh->timer.loop);
        uv_timer_start(&refresh->timer, on_timer, (uint64_t)(wait / WEIR_MILLIS(1)), 0);
    }
}

static void search(struct task *task)
{
    struct aws_refresh *refresh = CONTAINER_OF(task, struct aws_refresh, task);
    refresh->status = aws_find_credentials(&refresh->search, &refresh->found, &refresh->error);
}

static void adopt(struct aws_keeper *keeper)
{
    struct aws_refresh *refresh = keeper->refresh;
    if (!aws_credentials_equal(&keeper->credentials, &refresh->found)) {
        log_debug(keeper->logger, "took AWS credentials from %s", refresh->found.origin);
        keeper->generation++;
    }
    aws_credentials_free(&keeper->credentials);
    keeper->credentials = refresh->found;
    keeper->provider = refresh->search.provider;
    refresh->found = (struct aws_credentials){0};
    refresh->failures = 0;
    refresh_after(refresh, aws_credentials_fresh_for(&keeper->credentials, aws_now(keeper->skew)));
}

static void searched(struct task *task)
{
    struct aws_refresh *refresh = CONTAINER_OF(task, struct aws_refresh, task);
    struct aws_keeper *keeper = refresh->keeper;
    refresh->running = false;
    if (atomic_load(&refresh->closing)) {
        return;
    }
    if (refresh->status == WEIR_OK) {
        adopt(keeper);
    } else {
        weir_duration wait = backoff_delay(retries, ++refresh->failures, &refresh->random);
        log_warning(keeper->logger, "cannot refresh the AWS credentials; trying again in %s: %s",
                    duration_text(wait).text, refresh->error.message);
        refresh_after(refresh, wait);
    }
    keeper->refreshed(keeper, refresh->status == WEIR_OK ? NULL : &refresh->error);
}

void aws_keeper_refresh(struct aws_keeper *keeper)
{
    struct aws_refresh *refresh = keeper->refresh;
    if (refresh->running) {
        return;
    }
    if (!refresh->workers) {
        refresh->status = workers_new(&refresh->workers, keeper->loop, 1, &refresh->error);
    }
    if (!refresh->workers) {
        searched(&refresh->task);
        return;
    }
    refresh->running = true;
    refresh->search.skew = keeper->skew;
    workers_submit(refresh->workers, &refresh->task);
}

weir_status aws_keeper_start(struct aws_keeper *keeper, weir_error *error)
{
    struct aws_refresh *refresh = malloc(sizeof *refresh);
    if (!refresh) {
        return error_no_memory(error);
    }
    *refresh = (struct aws_refresh){
        .keeper = keeper,
        .task = {.run = search, .done = searched},
        .random = (uint64_t)clock_now(),
        .search = {.region = keeper->region, .closing = &refresh->closing},
    };
    uv_timer_init(&keeper->loop->uv, &refresh->timer);
    keeper->refresh = refresh;
    search(&refresh->task);
    if (refresh->status != WEIR_OK) {
        return error_copy(error, &refresh->error);
    }
    keeper->skew = refresh->search.skew;
    adopt(keeper);
    return WEIR_OK;
}

static void on_closed(uv_handle_t *timer)
{
    free(CONTAINER_OF(timer, struct aws_refresh, timer));
}

void aws_keeper_stop(struct aws_keeper *keeper)
{
    struct aws_refresh *refresh = keeper->refresh;
    if (refresh) {
        atomic_store(&refresh->closing, true);
        workers_free(refresh->workers);
        aws_credentials_free(&refresh->found);
        uv_close((uv_handle_t *)&refresh->timer, on_closed);
    }
    aws_credentials_free(&keeper->credentials);
}
