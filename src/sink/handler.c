/* A program's own function, called for each message on a worker. */
#include <stdlib.h>

#include "base/error.h"
#include "client/worker_job.h"
#include "io/clock.h"
#include "port/sink.h"

struct handler_sink {
    struct sink sink;
    const struct settings *settings;
    struct workers *workers;
};

static enum outcome call_handler(void *owner, struct job *job)
{
    const struct settings *settings = ((struct handler_sink *)owner)->settings;
    struct delivery *delivery = CONTAINER_OF(job, struct delivery, job);
    weir_time began = clock_now();
    for (weir_message *message; (message = delivery_take(delivery));) {
        weir_verdict verdict = settings->handler(message, settings->handler_user);
        message->verdict = verdict ? verdict : WEIR_RETRY;
        delivery->took = clock_now() - began;
        if (verdict != WEIR_ACK || delivery->took > MAX_CHUNK_TIME) {
            break;
        }
    }
    return OUTCOME_DONE;
}

static void deliver(struct sink *sink, struct delivery *delivery)
{
    struct handler_sink *self = CONTAINER_OF(sink, struct handler_sink, sink);
    if (!workers_run_job(self->workers, &delivery->job, call_handler, self)) {
        error_no_memory(&delivery->job.error);
        job_finish(&delivery->job, OUTCOME_FATAL);
    }
}

static void close_sink(struct sink *sink)
{
    struct handler_sink *self = CONTAINER_OF(sink, struct handler_sink, sink);
    workers_free(self->workers);
    free(self);
}

static const struct sink_ops ops = {.deliver = deliver, .close = close_sink};

static bool matches(const struct settings *settings)
{
    return settings->handler != NULL;
}

static weir_status describe(const struct settings *settings, struct sink_traits *traits,
                            weir_error *error)
{
    (void)settings;
    (void)error;
    *traits = (struct sink_traits){.grouping = GROUP_CHUNK};
    return WEIR_OK;
}

static weir_status open_sink(struct sink **sink, const struct adapter_context *context,
                             const struct sink_traits *traits, weir_error *error)
{
    struct handler_sink *self = malloc(sizeof *self);
    if (!self) {
        return error_no_memory(error);
    }
    *self = (struct handler_sink){{&ops, *traits}, context->settings, NULL};
    weir_status status = workers_new(&self->workers, context->loop, MAX_CONCURRENCY, error);
    if (status != WEIR_OK) {
        free(self);
        return status;
    }
    *sink = &self->sink;
    return WEIR_OK;
}

const struct sink_kind handler_sink = {.matches = matches, .describe = describe, .open = open_sink};
