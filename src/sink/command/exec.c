/* The exec: sink: one run of a shell command for each message. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sysexits.h>
#include <unistd.h>

#include "base/error.h"
#include "io/system.h"
#include "sink/command/environment.h"
#include "sink/command/shell.h"

#define SCHEME "exec:"
#define READ_SIZE (64 * KIB)

struct exec {
    struct sink sink;
    struct shell shell;
    const struct logger *logger;
};

struct invocation {
    struct shell_child child;
    struct delivery *delivery;

    /* What it prints, if its result is wanted. */
    int output;
    struct fd_watch *readable;
    struct buffer printed;
};

static bool has_printed_too_much(const struct invocation *invocation)
{
    return invocation->printed.size > invocation->delivery->messages[0]->max_result_size;
}

static void stop_reading(struct invocation *invocation)
{
    watch_free(invocation->readable);
    invocation->readable = NULL;
    system_close(&invocation->output);
}

/* Returns whether there may be more to read now. */
static bool read_output(struct invocation *invocation)
{
    char piece[READ_SIZE];
    ssize_t size = TEMP_FAILURE_RETRY(read(invocation->output, piece, sizeof piece));
    if (size < 0 && errno == EAGAIN) {
        return false;
    }
    buffer_add(&invocation->printed, (weir_bytes){piece, (size_t)MAX(size, 0)});
    if (size <= 0 || has_printed_too_much(invocation)) {
        stop_reading(invocation);
        return false;
    }
    return true;
}

static void on_readable(void *user)
{
    struct invocation *invocation = user;
    read_output(invocation);
    if (has_printed_too_much(invocation)) {
        child_end(&invocation->child, SIGTERM);
    }
}

/* Gives the end that the command writes to. Returns 0 or an errno. */
static int capture_output(struct invocation *invocation, struct loop *loop, int *output)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return errno;
    }
    invocation->output = ends[0];
    *output = ends[1];
    int code = watch_new(&invocation->readable, loop, ends[0], on_readable, invocation);
    if (code == 0) {
        watch_for(invocation->readable, UV_READABLE);
    }
    return code;
}

static void free_invocation(struct invocation *invocation)
{
    if (invocation) {
        stop_reading(invocation);
        buffer_free(&invocation->printed);
        free(invocation);
    }
}

static weir_verdict verdict_for(int code)
{
    switch (code) {
    case EX_DATAERR:
        return WEIR_REJECT;
    case EX_TEMPFAIL:
        return WEIR_BUSY;
    default:
        return WEIR_RETRY;
    }
}

/* A command that was told to end may well exit with 0 from a trap, with its work undone. */
static void judge(const struct invocation *invocation)
{
    const struct shell_child *child = &invocation->child;
    struct delivery *delivery = invocation->delivery;
    weir_message *message = delivery->messages[0];
    bool ended = child->kill_at != 0;
    enum outcome outcome = OUTCOME_DONE;
    if (has_printed_too_much(invocation) || (child->code == 0 && !ended)) {
        weir_bytes printed = buffer_bytes(&invocation->printed);
        weir_message_set_result(message, printed.data, printed.size);
        if (invocation->printed.failed) {
            message->result_fault = WEIR_BUSY;
        }
        message->verdict = WEIR_ACK;
        child->shell->has_worked = true;
    } else {
        outcome = child_set_verdict(child, delivery, ended ? WEIR_RETRY : verdict_for(child->code));
    }
    delivery->job.state = NULL;
    job_finish(&delivery->job, outcome);
}

static void on_exit_of(struct shell_child *child)
{
    struct invocation *invocation = CONTAINER_OF(child, struct invocation, child);
    if (!child->shell->closing) {
        while (invocation->readable && read_output(invocation)) {
        }
        judge(invocation);
    }
    free_invocation(invocation);
}

/* The body is whole before the command starts. Through a pipe, our death would look like its end.
 * Returns 0 or an errno. */
static int write_body(int fd, weir_bytes body)
{
    for (size_t written = 0; written < body.size;) {
        ssize_t size = pwrite(fd, body.data + written, body.size - written, (off_t)written);
        if (size < 0 && errno != EINTR) {
            return errno;
        }
        written += (size_t)MAX(size, 0);
    }
    return 0;
}

static int start(struct exec *exec, struct invocation *invocation, const weir_message *message)
{
    int input = memfd_create("weir-message", MFD_CLOEXEC);
    if (input < 0) {
        return errno;
    }
    struct arena arena = {0};
    size_t omitted = 0;
    char **environment = environment_for(message, &arena, &omitted);
    int code = environment ? write_body(input, message->body) : ENOMEM;
    int output = -1;
    if (code == 0 && message->max_result_size > 0) {
        code = capture_output(invocation, exec->shell.loop, &output);
    }
    if (code == 0) {
        code = shell_start(&exec->shell, &invocation->child, input, output, environment);
    }
    system_close(&output);
    if (omitted > 0) {
        log_warning(exec->logger,
                    "message %.*s: %zu of its WEIR_MESSAGE_ variables are too large to set: "
                    "a pipe: sink passes them all",
                    BYTES_ARG(message->id), omitted);
    }
    arena_free(&arena);
    close(input);
    return code;
}

static void exec_deliver(struct sink *sink, struct delivery *delivery)
{
    struct invocation *invocation = malloc(sizeof *invocation);
    int code = ENOMEM;
    if (invocation) {
        *invocation = (struct invocation){
            .child = {.exited = on_exit_of}, .delivery = delivery, .output = -1};
        code = start(CONTAINER_OF(sink, struct exec, sink), invocation, delivery->messages[0]);
    }
    if (code == 0) {
        delivery->job.state = invocation;
    } else {
        free_invocation(invocation);
        shell_postpone(delivery, code);
    }
}

static void exec_cancel(struct sink *sink, struct delivery *delivery)
{
    (void)sink;
    struct invocation *invocation = delivery->job.state;
    if (invocation) {
        child_end(&invocation->child, SIGTERM);
    }
}

static void exec_close(struct sink *sink)
{
    struct exec *exec = CONTAINER_OF(sink, struct exec, sink);
    shell_close(&exec->shell, 0);
    free(exec);
}

static bool exec_matches(const struct settings *settings)
{
    return settings->sink && after_prefix(settings->sink, SCHEME);
}

static weir_status exec_describe(const struct settings *settings, struct sink_traits *traits,
                                 weir_error *error)
{
    weir_status status = shell_describe(settings, SCHEME, traits, error);
    if (settings->wants_results) {
        traits->descriptors++;
    }
    return status;
}

static weir_status exec_open(struct sink **sink, const struct adapter_context *context,
                             const struct sink_traits *traits, weir_error *error)
{
    static const struct sink_ops ops = {
        .deliver = exec_deliver, .cancel = exec_cancel, .close = exec_close};
    struct exec *exec = malloc(sizeof *exec);
    if (!exec) {
        return error_no_memory(error);
    }
    *exec = (struct exec){.sink = {&ops, *traits}, .logger = context->logger};
    const char *command = after_prefix(context->settings->sink, SCHEME);
    weir_status status = shell_open(&exec->shell, context, command, error);
    if (status != WEIR_OK) {
        exec_close(&exec->sink);
        return status;
    }
    *sink = &exec->sink;
    return WEIR_OK;
}

const struct sink_kind exec_sink = {
    .matches = exec_matches, .describe = exec_describe, .open = exec_open};
