#include "runtime/backlog.h"

#include "base/error.h"
#include "io/clock.h"
#include "io/loop.h"
#include "port/backlog.h"

struct waiter {
    struct inbox inbox;
    struct loop *loop;
    bool finished;
};

static void on_finished(void *user)
{
    struct waiter *waiter = user;
    waiter->finished = true;
    loop_hurry(waiter->loop);
}

/* A file or a table that has no position yet stands where a run would start. */
static weir_status list_places(const struct adapter_context *context,
                               const struct store_summary *summary, struct backlog_query *query,
                               struct arena *arena, weir_error *error)
{
    struct source *source = context->source;
    struct segment_place *places =
        arena_take_zeroed(arena, (summary->segment_count + 1) * sizeof *places);
    if (!places) {
        return error_no_memory(error);
    }
    query->segments = places;
    query->segment_count = summary->segment_count;
    for (size_t i = 0; i < summary->segment_count; i++) {
        const struct segment_summary *segment = &summary->segments[i];
        places[i] = (struct segment_place){
            .range = segment->range, .done = segment->position, .read = segment->position.at};
        backlog_pass_marks(&places[i], segment->marks);
    }
    enum source_shape shape = source->traits.shape;
    if (summary->segment_count > 0 || shape == SHAPE_QUEUE || shape == SHAPE_PARTITIONED) {
        return WEIR_OK;
    }
    const char *target = context->settings->start == START_END ? "end" : "start";
    weir_status status = source->ops->locate(source, 0, target, NULL, &places->done, error);
    places->read = places->done.at;
    query->segment_count = 1;
    return status;
}

static weir_status measure(const struct adapter_context *context,
                           const struct store_summary *summary, struct backlog_query *query,
                           weir_error *error)
{
    struct arena arena = {0};
    struct waiter waiter = {.inbox = {.hurry = on_finished, .user = &waiter},
                            .loop = context->loop};
    weir_status status = list_places(context, summary, query, &arena, error);
    if (status == WEIR_OK) {
        query->job.inbox = &waiter.inbox;
        context->source->ops->measure_backlog(context->source, query);
        loop_await(context->loop, &waiter.finished);
        query->job.inbox = NULL;
        query->messages = backlog_total(query);
        if (query->job.outcome != OUTCOME_DONE) {
            status = error_copy(error, &query->job.error);
        }
    }
    arena_free(&arena);
    return status;
}

weir_status backlog_write_json(struct buffer *out, const struct adapter_context *context,
                               const struct store_summary *summary, weir_error *error)
{
    struct backlog_query query = {.messages = BACKLOG_UNKNOWN};
    weir_status status = WEIR_OK;
    if (context->source && context->source->ops->measure_backlog) {
        status = measure(context, summary, &query, error);
    }
    if (status != WEIR_OK || query.messages < 0) {
        buffer_add_text(out, ",\"backlog\":null,\"oldest_age\":null");
        return status;
    }
    long long backlog = query.messages;
    buffer_format(out, ",\"backlog\":%lld,\"oldest_age\":", backlog);
    if (backlog > 0 && query.oldest_sent_at == 0) {
        buffer_add_text(out, "null");
    } else {
        long long age = backlog > 0 ? MAX(clock_wall_millis() - query.oldest_sent_at, 0) : 0;
        buffer_format(out, "%lld.%03lld", age / 1000, age % 1000);
    }
    return WEIR_OK;
}
