/* The exec: sink: one run of a shell command for each message. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sysexits.h>
#include <unistd.h>

#include "base/error.h"
#include "sink/command/environment.h"
#include "sink/command/shell.h"

#define SCHEME "exec:"

struct exec {
    struct sink sink;
    struct shell shell;
    const struct logger *logger;
};

struct invocation {
    struct shell_child child;
    struct delivery *delivery;
};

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
static void judge(const struct shell_child *child, struct delivery *delivery)
{
    weir_message *message = delivery->messages[0];
    bool ended = child->kill_at != 0;
    enum outcome outcome = OUTCOME_DONE;
    if (child->code == 0 && !ended) {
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
        judge(child, invocation->delivery);
    }
    free(invocation);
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
    if (code == 0) {
        code = shell_start(&exec->shell, &invocation->child, input, -1, environment);
    }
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
        *invocation = (struct invocation){.child = {.exited = on_exit_of}, .delivery = delivery};
        code = start(CONTAINER_OF(sink, struct exec, sink), invocation, delivery->messages[0]);
    }
    if (code == 0) {
        delivery->job.state = invocation;
    } else {
        free(invocation);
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
    return shell_describe(settings, SCHEME, traits, error);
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
