/* The pipe: sink: long-lived workers, each with one message at a time.
 *
 * We keep the reading end of each worker's input open too. So a write never raises SIGPIPE, and we
 * can tell whether a worker has read its message: one that has not can neither answer for it nor
 * have died of it. */
#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/error.h"
#include "io/system.h"
#include "sink/command/protocol.h"
#include "sink/command/shell.h"

#define SCHEME "pipe:"
#define EXIT_TIMEOUT WEIR_SECONDS(5) /* for a worker whose input has ended */
#define MAX_KEPT_REQUEST (256 * KIB)
#define MAX_PIPE_SIZE MIB
#define OUT_OF_TURN "a worker wrote out of turn: it must answer each message with one line"
#define DESCRIPTORS_PER_WORKER 3 /* both ends of its input, and one of its output */
#define HINT_AFTER_MILLIS 5000

enum { READ_END, WRITE_END };

struct pipe {
    struct sink sink;
    struct shell shell;
    const struct logger *logger;
    struct list idle, busy;
    uv_timer_t hint_timer; /* runs from the first delivery to the first answer */
    bool has_delivered;
};

struct pipe_worker {
    struct shell_child child;
    struct pipe *pipe;
    struct link link; /* in neither list once its input is closed */
    int input[2], output[2];
    struct fd_watch *writable, *readable;
    bool has_replied;

    struct delivery *delivery; /* NULL while it is idle */
    struct pipe_request request;
    size_t sent; /* bytes of it */
    char answer[MAX_ANSWER_SIZE];
    size_t answer_size;
    struct buffer long_result; /* the line so far, once it has outgrown `answer` */
    bool result_is_cut;
};

static void free_worker(struct pipe_worker *worker)
{
    assert(!worker->link.list);
    watch_free(worker->readable);
    watch_free(worker->writable);
    for (int end = READ_END; end <= WRITE_END; end++) {
        system_close(&worker->input[end]);
        system_close(&worker->output[end]);
    }
    buffer_free(&worker->request.text);
    buffer_free(&worker->long_result);
    free(worker);
}

/* Ends its input, and stops reading its output. */
static void close_worker(struct pipe_worker *worker)
{
    list_remove(&worker->link);
    watch_free(worker->readable);
    watch_free(worker->writable);
    worker->readable = worker->writable = NULL;
    system_close(&worker->input[WRITE_END]);
}

static size_t bytes_in_input(const struct pipe_worker *worker)
{
    int size = 0;
    ioctl(worker->input[READ_END], FIONREAD, &size);
    return (size_t)size;
}

static bool has_read_any(const struct pipe_worker *worker)
{
    return bytes_in_input(worker) < worker->sent;
}

/* A streaming parser may leave the line feed for later. */
static bool has_read_all(const struct pipe_worker *worker)
{
    size_t unsent = worker->request.text.size + worker->request.rest.size;
    return unsent + bytes_in_input(worker) <= 1;
}

static void finish(struct pipe_worker *worker, enum outcome outcome)
{
    worker->delivery->job.state = NULL;
    job_finish(&worker->delivery->job, outcome);
    worker->delivery = NULL;
    if (worker->request.text.capacity > MAX_KEPT_REQUEST) {
        buffer_free(&worker->request.text);
    }
}

/* Its delivery stays open until the worker has exited, since it may be working on it. */
static void terminate_worker(struct pipe_worker *worker)
{
    close_worker(worker);
    child_end(&worker->child, SIGTERM);
}

static void take_answer(struct pipe_worker *worker, weir_bytes line, weir_bytes rest)
{
    weir_message *message = worker->delivery ? worker->delivery->messages[0] : NULL;
    if (!message || !has_read_all(worker)) {
        log_warning(worker->pipe->logger, OUT_OF_TURN ", and wrote \"%.*s\"", BYTES_ARG(line));
        terminate_worker(worker);
        return;
    }
    if (!protocol_read_answer(line, message)) {
        terminate_worker(worker);
        return;
    }
    if (bytes_trim(rest).size > 0) {
        message->verdict = WEIR_RETRY;
        weir_message_set_reason(message, OUT_OF_TURN);
        terminate_worker(worker);
        return;
    }
    worker->has_replied = true;
    worker->pipe->shell.has_worked = true;
    uv_timer_stop(&worker->pipe->hint_timer);
    stderr_pipe_flush(worker->child.errors);
    stderr_pipe_forget(worker->child.errors);
    finish(worker, OUTCOME_DONE);
    list_remove(&worker->link);
    list_prepend(&worker->pipe->idle, &worker->link);
}

/* Takes the next part of a result that is too long for the worker's buffer. */
static void gather_result(struct pipe_worker *worker, weir_bytes rest)
{
    weir_message *message = worker->delivery->messages[0];
    struct buffer *line = &worker->long_result;
    weir_bytes part = bytes_cut(&rest, '\n');
    worker->answer_size = 0;
    if (line->size <= message->max_result_size + MAX_ANSWER_SIZE) {
        buffer_add(line, part);
    } else {
        worker->result_is_cut = true;
    }
    if (!rest.data) {
        return;
    }
    take_answer(worker, line->failed ? bytes_of("result") : buffer_bytes(line), rest);
    if (line->failed) {
        message->result_fault = WEIR_BUSY;
    } else if (worker->result_is_cut) {
        message_result_is_too_large(message);
    }
    buffer_free(line);
    worker->result_is_cut = false;
}

/* Returns whether it has read anything. */
static bool read_answer(struct pipe_worker *worker)
{
    ssize_t size = read(worker->output[READ_END], worker->answer + worker->answer_size,
                        sizeof worker->answer - worker->answer_size);
    if (size <= 0) {
        if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
            close_worker(worker);
            child_end(&worker->child, 0);
        }
        return false;
    }
    worker->answer_size += (size_t)size;
    weir_bytes rest = {worker->answer, worker->answer_size};
    if (worker->long_result.size > 0 || worker->long_result.failed) {
        gather_result(worker, rest);
        return true;
    }
    weir_bytes line;
    do {
        line = bytes_cut(&rest, '\n');
    } while (rest.data && bytes_trim(line).size == 0);
    if (rest.data || (!worker->delivery && bytes_trim(line).size > 0)) {
        worker->answer_size = 0;
        take_answer(worker, line, rest);
    } else if (line.size == sizeof worker->answer && worker->delivery && protocol_is_result(line)) {
        gather_result(worker, line);
    } else if (line.size == sizeof worker->answer) {
        take_answer(worker, bytes_of("(a line of more than 4 KiB)"), rest);
    } else {
        memmove(worker->answer, line.data, line.size);
        worker->answer_size = line.size;
    }
    return true;
}

static void on_readable(void *worker)
{
    read_answer(worker);
}

static void on_writable(void *user)
{
    struct pipe_worker *worker = user;
    struct pipe_request *request = &worker->request;
    ssize_t size = write(worker->input[WRITE_END], request->text.data, request->text.size);
    if (size > 0) {
        worker->sent += (size_t)size;
        buffer_consume(&request->text, (size_t)size);
    }
    if (request->text.size == 0 && request->rest.size > 0) {
        protocol_continue_request(request);
    }
    watch_for(worker->writable, request->text.size > 0 ? UV_WRITABLE : 0);
}

/* A message that the worker never read spends no attempt. If that worker had answered before, it
 * merely exited between messages, and this one is left untried for another. */
static enum outcome judge_unanswered(const struct pipe_worker *worker)
{
    weir_message *message = worker->delivery->messages[0];
    if (message->verdict != 0) {
        return OUTCOME_DONE;
    }
    if (has_read_any(worker) || weir_message_cancelled(message)) {
        return child_set_verdict(&worker->child, worker->delivery, WEIR_RETRY);
    }
    if (worker->has_replied) {
        return OUTCOME_DONE;
    }
    message->down = true;
    return child_set_verdict(&worker->child, worker->delivery, WEIR_BUSY);
}

static void on_exit_of(struct shell_child *child)
{
    struct pipe_worker *worker = CONTAINER_OF(child, struct pipe_worker, child);
    /* It may have answered, and then left. A pipe holds only so much of what it wrote. */
    for (size_t i = 0; i < MAX_PIPE_SIZE / MAX_ANSWER_SIZE && worker->link.list; i++) {
        if (!read_answer(worker) || !worker->delivery) {
            break;
        }
    }
    close_worker(worker);
    if (worker->delivery && !child->shell->closing) {
        finish(worker, judge_unanswered(worker));
    }
    free_worker(worker);
}

/* Adds an idle worker. Returns 0 or an errno. */
static int spawn_worker(struct pipe *pipe)
{
    struct pipe_worker *worker = malloc(sizeof *worker);
    if (!worker) {
        return ENOMEM;
    }
    *worker = (struct pipe_worker){
        .child = {.exited = on_exit_of}, .pipe = pipe, .input = {-1, -1}, .output = {-1, -1}};
    struct loop *loop = pipe->shell.loop;
    bool piped = pipe2(worker->input, O_CLOEXEC) == 0 && pipe2(worker->output, O_CLOEXEC) == 0;
    int code =
        piped ? watch_new(&worker->readable, loop, worker->output[READ_END], on_readable, worker)
              : errno;
    if (code == 0) {
        code = watch_new(&worker->writable, loop, worker->input[WRITE_END], on_writable, worker);
    }
    if (code == 0) {
        code = shell_start(&pipe->shell, &worker->child, worker->input[READ_END],
                           worker->output[WRITE_END], environ);
    }
    if (code != 0) {
        free_worker(worker);
        return code;
    }
    system_close(&worker->output[WRITE_END]);
    watch_for(worker->readable, UV_READABLE);
    list_append(&pipe->idle, &worker->link);
    return 0;
}

/* An answer that waits in a worker's buffer looks like slow work, until `timeout`. */
static void hint_at_flushing(uv_timer_t *timer)
{
    struct pipe *pipe = CONTAINER_OF(timer, struct pipe, hint_timer);
    struct pipe_worker *oldest = LIST_FIRST_OF(&pipe->busy, struct pipe_worker, link);
    if (oldest && has_read_all(oldest)) {
        log_warning(pipe->logger,
                    "no worker has answered yet: unless it is still at work, it must flush each "
                    "answer, as with print(\"ack\", flush=True) or fflush(stdout)");
        uv_timer_stop(timer);
    }
}

static void pipe_deliver(struct sink *sink, struct delivery *delivery)
{
    struct pipe *pipe = CONTAINER_OF(sink, struct pipe, sink);
    int code = pipe->idle.first ? 0 : spawn_worker(pipe);
    struct pipe_worker *worker = LIST_FIRST_OF(&pipe->idle, struct pipe_worker, link);
    if (!worker) {
        shell_postpone(delivery, code);
        return;
    }
    if (!protocol_begin_request(&worker->request, delivery->messages[0])) {
        shell_postpone(delivery, ENOMEM);
        return;
    }
    assert(!worker->delivery);
    list_move(&pipe->busy, &worker->link);
    worker->delivery = delivery;
    worker->sent = 0;
    delivery->job.state = worker;
    on_writable(worker);
    if (!pipe->has_delivered) {
        pipe->has_delivered = true;
        uv_timer_start(&pipe->hint_timer, hint_at_flushing, HINT_AFTER_MILLIS, HINT_AFTER_MILLIS);
    }
}

static void pipe_cancel(struct sink *sink, struct delivery *delivery)
{
    struct pipe *pipe = CONTAINER_OF(sink, struct pipe, sink);
    if (uv_is_active((uv_handle_t *)&pipe->hint_timer)) {
        hint_at_flushing(&pipe->hint_timer);
    }
    if (delivery->job.state) {
        terminate_worker(delivery->job.state);
    }
}

static void free_pipe(uv_handle_t *timer)
{
    free(CONTAINER_OF((uv_timer_t *)timer, struct pipe, hint_timer));
}

static void pipe_close(struct sink *sink)
{
    struct pipe *pipe = CONTAINER_OF(sink, struct pipe, sink);
    LIST_EACH (worker, &pipe->busy, struct pipe_worker, link) {
        terminate_worker(worker);
    }
    LIST_EACH (worker, &pipe->idle, struct pipe_worker, link) {
        close_worker(worker);
    }
    shell_close(&pipe->shell, EXIT_TIMEOUT);
    uv_close((uv_handle_t *)&pipe->hint_timer, free_pipe);
}

static bool pipe_matches(const struct settings *settings)
{
    return settings->sink && after_prefix(settings->sink, SCHEME);
}

static weir_status pipe_describe(const struct settings *settings, struct sink_traits *traits,
                                 weir_error *error)
{
    weir_status status = shell_describe(settings, SCHEME, traits, error);
    traits->descriptors += DESCRIPTORS_PER_WORKER;
    return status;
}

static weir_status pipe_open(struct sink **sink, const struct adapter_context *context,
                             const struct sink_traits *traits, weir_error *error)
{
    static const struct sink_ops ops = {
        .deliver = pipe_deliver, .cancel = pipe_cancel, .close = pipe_close};
    struct pipe *pipe = malloc(sizeof *pipe);
    if (!pipe) {
        return error_no_memory(error);
    }
    *pipe = (struct pipe){.sink = {&ops, *traits}, .logger = context->logger};
    uv_timer_init(&context->loop->uv, &pipe->hint_timer);
    const char *command = after_prefix(context->settings->sink, SCHEME);
    weir_status status = shell_open(&pipe->shell, context, command, error);
    if (status != WEIR_OK) {
        pipe_close(&pipe->sink);
        return status;
    }
    *sink = &pipe->sink;
    return WEIR_OK;
}

const struct sink_kind pipe_sink = {
    .matches = pipe_matches, .describe = pipe_describe, .open = pipe_open};
