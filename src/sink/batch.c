/* A C batch handler: in the store's transaction if there is a store, and else just on a worker. */
#include <stdlib.h>

#include "base/error.h"
#include "client/worker_job.h"
#include "port/sink.h"

struct batch_sink {
    struct sink sink;
    const struct settings *settings;
    struct workers *workers;
};

static enum outcome call_handler(void *owner, struct job *job)
{
    const struct settings *settings = ((struct batch_sink *)owner)->settings;
    struct delivery *delivery = CONTAINER_OF(job, struct delivery, job);
    weir_batch batch = {
        .delivery = delivery, .messages = delivery->messages, .count = delivery->count};
    delivery_judge(delivery, settings->batch_handler(&batch, settings->handler_user), NULL);
    return OUTCOME_DONE;
}

static void deliver(struct sink *base, struct delivery *delivery)
{
    struct batch_sink *sink = CONTAINER_OF(base, struct batch_sink, sink);
    if (!workers_run_job(sink->workers, &delivery->job, call_handler, sink)) {
        delivery_judge(delivery, WEIR_BUSY, "out of memory");
        job_finish(&delivery->job, OUTCOME_DONE);
    }
}

static void close_sink(struct sink *base)
{
    struct batch_sink *sink = CONTAINER_OF(base, struct batch_sink, sink);
    workers_free(sink->workers);
    free(sink);
}

static bool matches(const struct settings *settings)
{
    return settings->batch_handler != NULL;
}

static weir_status describe(const struct settings *settings, struct sink_traits *traits,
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
    static const struct sink_ops ops = {.deliver = deliver, .close = close_sink};
    const struct settings *settings = context->settings;
    if (context->store) {
        struct effect effect = {.handler = settings->batch_handler, .user = settings->handler_user};
        return context->store->ops->open_sink(context->store, &effect, traits, out, error);
    }
    struct batch_sink *sink = malloc(sizeof *sink);
    if (!sink) {
        return error_no_memory(error);
    }
    *sink = (struct batch_sink){.sink = {&ops, *traits}, .settings = settings};
    weir_status status = workers_new(&sink->workers, context->loop, MAX_CONCURRENCY, error);
    if (status != WEIR_OK) {
        free(sink);
        return status;
    }
    *out = &sink->sink;
    return WEIR_OK;
}

const struct sink_kind batch_sink = {.matches = matches, .describe = describe, .open = open_batch};
