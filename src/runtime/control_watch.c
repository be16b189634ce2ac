#include "runtime/control_watch.h"

#include <stdlib.h>

#include "base/error.h"
#include "store/controls/control_store.h"

#define READ_PERIOD WEIR_MILLIS(500)
/* One failure may be no more than a connection that has gone stale. */
#define FAILURES_WORTH_LOGGING 3
/* An empty list that no command writes: it says only that the name is in use. */
#define PLACEHOLDER "[ ]"

struct control_watch {
    struct task task;
    struct control_store *store;
    const struct logger *logger;
    bool reading;
    weir_time read_at;
    uint32_t failures; /* in a row */

    /* The task's, while it is reading. */
    struct buffer known, found;
    struct controls news;
    bool has_news;
    weir_error error;
};

/* Where the store has no text it gets the last one that was known. So a pause outlasts a Redis that
 * restarts without its data, even if a new process gets there first. */
static weir_status read_controls(struct control_watch *self, bool first, weir_error *error)
{
    struct control_store *store = self->store;
    weir_status status = store->ops->read(store, &self->found, error);
    if (status != WEIR_OK) {
        return status;
    }
    weir_bytes found = buffer_bytes(&self->found);
    weir_bytes known = buffer_bytes(&self->known);
    bool is_blank = found.size == 0 || bytes_is(found, PLACEHOLDER);
    if (first ? found.size == 0 : is_blank && known.size > 0 && !bytes_equal(found, known)) {
        bool swapped;
        status =
            store->ops->swap(store, found, first ? bytes_of(PLACEHOLDER) : known, &swapped, error);
        return first ? WEIR_OK : status;
    }
    if (bytes_equal(found, known)) {
        return WEIR_OK;
    }
    controls_free(&self->news);
    status = controls_parse(&self->news, found, error);
    self->has_news = status == WEIR_OK;
    if (self->has_news) {
        struct buffer old = self->known;
        self->known = self->found;
        self->found = old;
    }
    return status;
}

static void run_reading(struct task *task)
{
    struct control_watch *self = CONTAINER_OF(task, struct control_watch, task);
    self->error.status = read_controls(self, false, &self->error);
}

static void warn(const struct control_watch *self)
{
    log_warning(self->logger, "this process cannot hear of `weir pause` and `weir set`: %s",
                self->error.message);
}

static void end_reading(struct task *task)
{
    struct control_watch *self = CONTAINER_OF(task, struct control_watch, task);
    self->reading = false;
    if (self->error.status == WEIR_OK) {
        self->failures = 0;
    } else if (++self->failures == FAILURES_WORTH_LOGGING) {
        warn(self);
    }
}

weir_status control_watch_open(struct control_watch **watch, const struct adapter_context *context,
                               weir_error *error)
{
    const struct settings *settings = context->settings;
    *watch = NULL;
    if (!context->store && !settings->limit_store) {
        return WEIR_OK;
    }
    struct control_watch *self = malloc(sizeof *self);
    if (!self) {
        return error_no_memory(error);
    }
    *self = (struct control_watch){.task = {.run = run_reading, .done = end_reading},
                                   .logger = context->logger};
    *watch = self;
    weir_status status = context->store ? control_store_borrow(&self->store, context->store, error)
                                        : control_store_open(&self->store, settings->limit_store,
                                                             settings->name, context->loop, error);
    if (status != WEIR_OK) {
        return status;
    }
    status = read_controls(self, true, &self->error);
    if (status ==
        WEIR_DENIED) { /* a role that was made for an earlier release must go on working */
        self->failures = FAILURES_WORTH_LOGGING;
        if (!context->store || context->store->keeps_waits) { /* else the store has warned */
            warn(self);
        }
        return WEIR_OK;
    }
    return status == WEIR_OK ? WEIR_OK : error_copy(error, &self->error);
}

void control_watch_close(struct control_watch *watch)
{
    if (!watch) {
        return;
    }
    if (watch->store) {
        watch->store->ops->close(watch->store);
    }
    buffer_free(&watch->known);
    buffer_free(&watch->found);
    controls_free(&watch->news);
    free(watch);
}

weir_time control_watch_turn(struct control_watch *watch, weir_time now)
{
    if (watch->read_at == 0) {
        watch->read_at = now + READ_PERIOD;
    }
    if (!watch->reading && now >= watch->read_at) {
        watch->reading = true;
        watch->read_at = now + READ_PERIOD;
        workers_submit(watch->store->workers, &watch->task);
    }
    return watch->reading ? NEVER : watch->read_at;
}

bool control_watch_take(struct control_watch *watch, struct controls *controls)
{
    if (watch->reading || !watch->has_news) {
        return false;
    }
    *controls = watch->news;
    watch->news = (struct controls){0};
    watch->has_news = false;
    return true;
}
