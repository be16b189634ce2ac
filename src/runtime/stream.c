/* A stream: the runner on a thread of its own, with the reader as its sink.
 *
 * A delivery goes from `offered`, which is the loop's, through `ready` and `read` to `settled`,
 * which are under the runner's mutex, and back to the loop. */
#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <weir/stream.h>

#include "base/error.h"
#include "io/thread.h"
#include "runtime/runner.h"

struct weir_stream {
    struct runner runner;
    struct sink sink;
    pthread_t thread;
    int fd;

    /* The loop's own. */
    struct list offered;
    weir_error arisen;

    /* From the reader. */
    uint64_t demand;
    struct list settled;
    bool coming_again; /* one of those was not acknowledged */
    bool resume;
    bool cancelled;

    /* For the reader. */
    pthread_cond_t changed;
    struct list ready, read;
    weir_error error; /* yet to be told */
    bool told;        /* of an error, and it has not read on since */
    bool exhausted, done;
    bool readable;
    weir_error result;
};

static struct delivery *delivery_of(struct link *link)
{
    return LINK_OWNER(link, struct delivery, link);
}

static void offer(struct sink *sink, struct delivery *delivery)
{
    weir_stream *stream = CONTAINER_OF(sink, weir_stream, sink);
    delivery->messages[0]->delivery = delivery;
    list_append(&stream->offered, &delivery->link);
}

static void close_sink(struct sink *sink)
{
    (void)sink;
}

static const struct sink_ops reader_ops = {.deliver = offer, .close = close_sink};

static void tell_reader(void *runner, const weir_error *error)
{
    CONTAINER_OF(runner, weir_stream, runner)->arisen = *error;
}

/* Those from here to `take` are called with the mutex held. */

static void announce(weir_stream *stream)
{
    bool readable = stream->ready.first || stream->error.status != WEIR_OK || stream->told ||
                    stream->exhausted || stream->done || stream->cancelled;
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
    engine_request(engine, stream->demand);
    for (struct delivery *delivery; (delivery = delivery_of(list_shift(&stream->settled)));) {
        job_finish(&delivery->job, OUTCOME_DONE);
    }
    if (stream->resume) {
        engine_resume(engine);
    }
    if (stream->cancelled) {
        engine_cancel(engine, time_after(now, stream->runner.plan.settings.stop_timeout));
    }
    stream->demand = 0;
    stream->resume = stream->coming_again = false;
}

static void publish(weir_stream *stream)
{
    struct engine *engine = stream->runner.engine;
    while (stream->offered.first) {
        list_append(&stream->ready, list_shift(&stream->offered));
    }
    stream->exhausted = engine_exhausted(engine) && !stream->coming_again;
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
    announce(stream);
}

static void give_back(weir_stream *stream, struct delivery *delivery)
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

static void add_demand(weir_stream *stream, uint64_t count)
{
    if (stream->demand == 0) {
        loop_wake(&stream->runner.loop);
    }
    stream->demand += MIN(count, WEIR_UNLIMITED - stream->demand);
}

/* WEIR_TIMEOUT if there is nothing to say yet. */
static weir_status take(weir_stream *stream, weir_message **message, weir_error *error)
{
    for (struct delivery *next; !stream->cancelled && (next = delivery_of(stream->ready.first));) {
        if (!weir_message_cancelled(next->messages[0])) {
            list_move(&stream->read, &next->link);
            *message = next->messages[0];
            return WEIR_OK;
        }
        give_back(stream, next); /* it lost its lease or its segment while it lay here */
        add_demand(stream, 1);
    }
    if (stream->error.status != WEIR_OK && !stream->cancelled) {
        weir_status status = error_copy(error, &stream->error);
        stream->error.status = WEIR_OK;
        stream->told = true;
        return status;
    }
    if (stream->cancelled || stream->done || stream->exhausted) {
        return error_set(error, WEIR_CLOSED, "the stream %s",
                         stream->cancelled ? "was cancelled" : "has ended");
    }
    return WEIR_TIMEOUT;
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
            runner_disconnect(runner);
            return NULL;
        }
        now = runner_wait(runner, now, next);
    }
}

static void free_stream(weir_stream *stream)
{
    runner_free(&stream->runner);
    pthread_cond_destroy(&stream->changed);
    if (stream->fd >= 0) {
        close(stream->fd);
    }
    free(stream);
}

weir_status weir_stream_open(weir_stream **out, const weir_config *config, weir_error *error)
{
    *out = NULL;
    weir_stream *stream = malloc(sizeof *stream);
    if (!stream) {
        return error_no_memory(error);
    }
    *stream = (weir_stream){.sink.ops = &reader_ops, .changed = PTHREAD_COND_INITIALIZER, .fd = -1};
    struct runner *runner = &stream->runner;
    weir_status status = runner_plan(runner, config, PURPOSE_STREAM, error);
    if (status == WEIR_OK) {
        stream->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        status = stream->fd < 0 ? error_system(error, errno, "cannot make the stream's descriptor")
                                : runner_connect(runner, false, NULL, NULL, error);
    }
    runner->sink = &stream->sink;
    if (status == WEIR_OK) {
        status = runner_start(runner, tell_reader, error);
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

weir_status weir_stream_request(weir_stream *stream, uint64_t count, weir_error *error)
{
    pthread_mutex_lock(&stream->runner.mutex);
    bool cancelled = stream->cancelled;
    add_demand(stream, count);
    pthread_mutex_unlock(&stream->runner.mutex);
    return cancelled ? error_set(error, WEIR_CLOSED, "the stream was cancelled") : WEIR_OK;
}

weir_status weir_stream_next(weir_stream *stream, weir_message **message, weir_duration timeout,
                             weir_error *error)
{
    pthread_mutex_t *mutex = &stream->runner.mutex;
    *message = NULL;
    pthread_mutex_lock(mutex);
    if (stream->told) {
        stream->told = false;
        stream->resume = true;
        loop_wake(&stream->runner.loop);
    }
    weir_status status = take(stream, message, error);
    if (status == WEIR_TIMEOUT && timeout > 0) {
        weir_time deadline = time_after(clock_now(), timeout);
        for (bool waiting = true; status == WEIR_TIMEOUT && waiting;) {
            announce(stream);
            waiting = thread_wait(&stream->changed, mutex, deadline);
            status = take(stream, message, error);
        }
    }
    announce(stream);
    pthread_mutex_unlock(mutex);
    return status == WEIR_TIMEOUT ? error_set(error, WEIR_TIMEOUT, "no message came in time")
                                  : status;
}

weir_status weir_stream_settle(weir_stream *stream, weir_message *message, weir_verdict verdict,
                               weir_error *error)
{
    weir_status status = WEIR_OK;
    pthread_mutex_lock(&stream->runner.mutex);
    struct delivery *delivery = message ? message->delivery : NULL;
    if (!delivery || delivery->link.list != &stream->read) {
        status = error_set(error, WEIR_INVALID, "the message is not this stream's, or is settled");
    } else if (stream->cancelled || stream->done) {
        list_remove(&delivery->link);
        status =
            error_set(error, WEIR_CLOSED, "the stream has stopped, and handed the message back");
    } else {
        message->verdict = verdict ? verdict : WEIR_RETRY;
        give_back(stream, delivery);
        announce(stream);
    }
    pthread_mutex_unlock(&stream->runner.mutex);
    return status;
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

void weir_stream_cancel(weir_stream *stream)
{
    pthread_mutex_lock(&stream->runner.mutex);
    stream->cancelled = true;
    announce(stream);
    pthread_mutex_unlock(&stream->runner.mutex);
    loop_wake(&stream->runner.loop);
}

weir_status weir_stream_close(weir_stream *stream, weir_error *error)
{
    if (!stream) {
        return WEIR_OK;
    }
    weir_stream_cancel(stream);
    pthread_join(stream->thread, NULL);
    weir_status status =
        stream->result.status == WEIR_OK ? WEIR_OK : error_copy(error, &stream->result);
    free_stream(stream);
    return status;
}
