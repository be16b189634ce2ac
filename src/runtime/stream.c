/* A stream: the runner on a thread of its own, with the reader as its sink. */
#include "runtime/stream.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"
#include "config/config.h"
#include "io/thread.h"
#include "runtime/message_copy.h"

static void offer(struct sink *sink, struct delivery *delivery)
{
    weir_stream *stream = CONTAINER_OF(sink, weir_stream, sink);
    delivery->messages[0]->delivery = delivery;
    list_append(&stream->offered, &delivery->link);
}

static void note_cancel(struct sink *sink, struct delivery *delivery)
{
    (void)delivery;
    CONTAINER_OF(sink, weir_stream, sink)->has_cancelled = true;
}

static void close_sink(struct sink *sink)
{
    (void)sink;
}

static const struct sink_ops reader_ops = {
    .deliver = offer, .cancel = note_cancel, .close = close_sink};

static void tell_reader(void *runner, const weir_error *error)
{
    CONTAINER_OF(runner, weir_stream, runner)->arisen = *error;
}

/* Those from here to `run` are called with the mutex held. */

bool stream_has_ended(const weir_stream *stream)
{
    return stream->cancelled || stream->done ||
           (stream->on_demand && (stream->exhausted || atomic_load(&stream->stops) > 0));
}

void stream_announce(weir_stream *stream)
{
    bool readable = stream->ready.first || stream->to_cancel.first ||
                    stream->error.status != WEIR_OK || stream->told || stream_has_ended(stream);
    eventfd_t count;
    if (readable && !stream->readable) {
        eventfd_write(stream->fd, 1);
    } else if (!readable && stream->readable) {
        eventfd_read(stream->fd, &count);
    }
    stream->readable = readable;
    if (readable) {
        pthread_cond_broadcast(&stream->changed);
    }
}

static void collect(weir_stream *stream, weir_time now)
{
    struct engine *engine = stream->runner.engine;
    weir_time deadline = time_after(now, stream->runner.plan.settings.stop_timeout);
    unsigned stops = atomic_load(&stream->stops);
    if (stops > 0) {
        engine_stop(engine, stops > 1 ? now : deadline);
        while (stream->ready.first) {
            stream_give_back(stream, delivery_of(stream->ready.first));
        }
    }
    if (stream->on_demand) {
        engine_request(engine, stream->demand);
    }
    for (struct delivery *delivery; (delivery = delivery_of(list_shift(&stream->settled)));) {
        job_finish(&delivery->job, OUTCOME_DONE);
    }
    if (stream->resume) {
        engine_resume(engine);
    }
    if (stream->cancelled) {
        engine_cancel(engine, deadline);
    }
    stream->demand = 0;
    stream->resume = stream->coming_again = false;
}

/* A lost lease cancels a message without a word to the sink. */
static void pass_on_cancels(weir_stream *stream)
{
    uint64_t lost_leases = stream->runner.stats.lost_leases;
    if (!stream->has_cancelled && lost_leases == stream->lost_leases) {
        return;
    }
    stream->has_cancelled = false;
    stream->lost_leases = lost_leases;
    LIST_EACH (copy, &stream->copies, struct message_copy, link) {
        if (weir_message_cancelled(copy->original) &&
            !atomic_exchange(&copy->message.cancelled, true)) {
            list_move(&stream->to_cancel, &copy->link);
        }
    }
}

static void publish(weir_stream *stream)
{
    struct engine *engine = stream->runner.engine;
    while (stream->offered.first) {
        list_append(&stream->ready, list_shift(&stream->offered));
    }
    pass_on_cancels(stream);
    stream->exhausted = stream->on_demand && engine_exhausted(engine) && !stream->coming_again;
    stream->done = engine_done(engine, &stream->result);
    if (stream->done && stream->result.status != WEIR_OK) {
        stream->arisen = stream->result;
    }
    if (stream->arisen.status != WEIR_OK) {
        stream->error = stream->arisen;
        if (stream->error.status == WEIR_TIMEOUT || stream->error.status == WEIR_CLOSED) {
            stream->error.status = WEIR_IO; /* those two mean something else to a reader */
        }
        stream->arisen.status = WEIR_OK;
    }
    stream_announce(stream);
}

void stream_give_back(weir_stream *stream, struct delivery *delivery)
{
    if (!stream->settled.first) {
        loop_wake(&stream->runner.loop);
    }
    list_move(&stream->settled, &delivery->link);
    if (delivery->messages[0]->verdict != WEIR_ACK) {
        stream->coming_again = true;
        stream->exhausted = false;
    }
}

static void *run(void *argument)
{
    weir_stream *stream = argument;
    struct runner *runner = &stream->runner;
    weir_time now = clock_now();
    for (;;) {
        pthread_mutex_lock(&runner->mutex);
        collect(stream, now);
        pthread_mutex_unlock(&runner->mutex);

        weir_time next = runner_turn(runner, now);

        pthread_mutex_lock(&runner->mutex);
        publish(stream);
        pthread_mutex_unlock(&runner->mutex);
        if (engine_done(runner->engine, NULL)) {
            break;
        }
        now = runner_wait(runner, now, next);
    }
    runner_disconnect(runner);
    pthread_mutex_lock(&runner->mutex);
    stream->disconnected = true;
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&runner->mutex);
    return NULL;
}

static void drop_copies(struct list *copies)
{
    for (struct message_copy *copy; (copy = LIST_SHIFT(copies, struct message_copy, link));) {
        weir_message_unref(&copy->message);
    }
}

static void free_stream(weir_stream *stream)
{
    drop_copies(&stream->copies);
    drop_copies(&stream->to_cancel);
    runner_free(&stream->runner);
    pthread_cond_destroy(&stream->changed);
    if (stream->fd >= 0) {
        close(stream->fd);
    }
    free(stream);
}

static weir_status open_for(weir_stream **out, const weir_config *config, enum purpose purpose,
                            const char *id, const char *key, weir_error *error)
{
    *out = NULL;
    weir_stream *stream = malloc(sizeof *stream);
    if (!stream) {
        return error_no_memory(error);
    }
    *stream = (weir_stream){.sink.ops = &reader_ops,
                            .changed = PTHREAD_COND_INITIALIZER,
                            .fd = -1,
                            .on_demand = purpose == PURPOSE_STREAM};
    struct runner *runner = &stream->runner;
    weir_status status = runner_plan(runner, config, purpose, error);
    runner->plan.sink = NULL; /* the reader takes its place */
    if (status == WEIR_OK) {
        stream->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        status = stream->fd < 0 ? error_system(error, errno, "cannot make the stream's descriptor")
                                : runner_connect(runner, false, id, key, error);
    }
    runner->sink = &stream->sink;
    if (status == WEIR_OK) {
        status = runner_start(runner, stream->on_demand ? tell_reader : NULL, error);
    }
    if (status == WEIR_OK) {
        status = thread_start(&stream->thread, run, stream, error);
    }
    if (status != WEIR_OK) {
        free_stream(stream);
        return status;
    }
    *out = stream;
    return WEIR_OK;
}

weir_status weir_stream_open(weir_stream **stream, const weir_config *config, weir_error *error)
{
    return open_for(stream, config, PURPOSE_STREAM, NULL, NULL, error);
}

static weir_verdict never_called(weir_message *message, void *user)
{
    (void)message;
    (void)user;
    return WEIR_RETRY;
}

/* It is planned with a handler, so that its checks, its defaults and what the store knows it by
 * are exactly a handler's. */
static weir_status open_as_handler(weir_stream **stream, const weir_config *config,
                                   enum purpose purpose, const char *id, const char *key,
                                   weir_error *error)
{
    *stream = NULL;
    weir_config *copy = NULL;
    weir_status status = config_copy(&copy, config, error);
    if (status == WEIR_OK &&
        (config_settings(copy)->handler || config_settings(copy)->batch_handler)) {
        status = error_set(error, WEIR_INVALID, "a stream has its reader, and takes no handler");
    }
    if (status == WEIR_OK) {
        status = weir_config_set_handler(copy, never_called, NULL, error);
    }
    if (status == WEIR_OK) {
        status = open_for(stream, copy, purpose, id, key, error);
    }
    weir_config_free(copy);
    return status;
}

weir_status weir_stream_open_consumer(weir_stream **stream, const weir_config *config,
                                      weir_error *error)
{
    return open_as_handler(stream, config, PURPOSE_CONSUME, NULL, NULL, error);
}

weir_status weir_stream_open_retry(weir_stream **stream, const weir_config *config, const char *id,
                                   const char *key, weir_error *error)
{
    return open_as_handler(stream, config, PURPOSE_RETRY, id, key, error);
}

int weir_stream_fd(const weir_stream *stream)
{
    return stream->fd;
}

void weir_stream_stats(weir_stream *stream, weir_stats *stats)
{
    runner_stats(&stream->runner, stats);
}

weir_status weir_stream_set(weir_stream *stream, const char *option, const char *value,
                            weir_error *error)
{
    return changes_set(&stream->runner, option, value, error);
}

weir_status weir_stream_pause(weir_stream *stream, const char *key, weir_error *error)
{
    return changes_pause(&stream->runner, true, key, error);
}

weir_status weir_stream_resume(weir_stream *stream, const char *key, weir_error *error)
{
    return changes_pause(&stream->runner, false, key, error);
}

void weir_stream_stop(weir_stream *stream)
{
    atomic_fetch_add(&stream->stops, 1);
    loop_wake(&stream->runner.loop);
}

void weir_stream_cancel(weir_stream *stream)
{
    pthread_mutex_lock(&stream->runner.mutex);
    stream->cancelled = true;
    stream_announce(stream);
    pthread_mutex_unlock(&stream->runner.mutex);
    loop_wake(&stream->runner.loop);
}

weir_status weir_stream_wait(weir_stream *stream, weir_error *error)
{
    pthread_mutex_lock(&stream->runner.mutex);
    while (!stream->disconnected) {
        pthread_cond_wait(&stream->changed, &stream->runner.mutex);
    }
    pthread_mutex_unlock(&stream->runner.mutex);
    return stream->result.status == WEIR_OK ? WEIR_OK : error_copy(error, &stream->result);
}

weir_status weir_stream_close(weir_stream *stream, weir_error *error)
{
    if (!stream) {
        return WEIR_OK;
    }
    weir_stream_cancel(stream);
    pthread_join(stream->thread, NULL);
    weir_status status = weir_stream_wait(stream, error);
    free_stream(stream);
    return status;
}
