/* A program's own function, called on a worker for each message or for each batch. Where there is a
 * store, a batch handler runs in its transaction instead. */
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
        if (message->result_fault) {
            message_check_result(message);
        }
        delivery->took = clock_now() - began;
        if (message->verdict != WEIR_ACK || delivery->took > MAX_CHUNK_TIME) {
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

static weir_status open_on_workers(struct sink **sink, const struct sink_ops *ops,
                                   const struct adapter_context *context,
                                   const struct sink_traits *traits, weir_error *error)
{
    struct handler_sink *self = malloc(sizeof *self);
    if (!self) {
        return error_no_memory(error);
    }
    *self = (struct handler_sink){.sink = {.ops = ops, .traits = *traits},
                                  .settings = context->settings};
    weir_status status = workers_new(&self->workers, context->loop, MAX_CONCURRENCY, error);
    if (status != WEIR_OK) {
        free(self);
        return status;
    }
    *sink = &self->sink;
    return WEIR_OK;
}

static bool matches(const struct settings *settings)
{
    return settings->handler != NULL;
}

static weir_status describe(const struct settings *settings, struct sink_traits *traits,
                            weir_error *error)
{
    (void)settings;
    (void)error;
    *traits = (struct sink_traits){.grouping = GROUP_CHUNK, .gives_results = true};
    return WEIR_OK;
}

static weir_status open_sink(struct sink **sink, const struct adapter_context *context,
                             const struct sink_traits *traits, weir_error *error)
{
    static const struct sink_ops ops = {.deliver = deliver, .close = close_sink};
    return open_on_workers(sink, &ops, context, traits, error);
}

const struct sink_kind handler_sink = {.matches = matches, .describe = describe, .open = open_sink};

static enum outcome call_batch_handler(void *owner, struct job *job)
{
    const struct settings *settings = ((struct handler_sink *)owner)->settings;
    struct delivery *delivery = CONTAINER_OF(job, struct delivery, job);
    weir_batch batch = {
        .delivery = delivery, .messages = delivery->messages, .count = delivery->count};
    delivery_judge(delivery, settings->batch_handler(&batch, settings->handler_user), NULL);
    return OUTCOME_DONE;
}

static void deliver_batch(struct sink *base, struct delivery *delivery)
{
    struct handler_sink *sink = CONTAINER_OF(base, struct handler_sink, sink);
    if (!workers_run_job(sink->workers, &delivery->job, call_batch_handler, sink)) {
        delivery_judge(delivery, WEIR_BUSY, "out of memory");
        job_finish(&delivery->job, OUTCOME_DONE);
    }
}

static bool matches_batch(const struct settings *settings)
{
    return settings->batch_handler != NULL;
}

static weir_status describe_batch(const struct settings *settings, struct sink_traits *traits,
                                  weir_error *error)
{
    (void)settings;
    (void)error;
    *traits =
        (struct sink_traits){.grouping = GROUP_BATCH, .keeps_order = true, .transactional = true};
    return WEIR_OK;
}

static weir_status open_batch(struct sink **out, const struct adapter_context *context,
                              const struct sink_traits *traits, weir_error *error)
{
    static const struct sink_ops ops = {.deliver = deliver_batch, .close = close_sink};
    const struct settings *settings = context->settings;
    if (context->store) {
        struct effect effect = {.handler = settings->batch_handler, .user = settings->handler_user};
        return context->store->ops->open_sink(context->store, &effect, traits, out, error);
    }
    return open_on_workers(out, &ops, context, traits, error);
}

const struct sink_kind batch_sink = {
    .matches = matches_batch, .describe = describe_batch, .open = open_batch};
