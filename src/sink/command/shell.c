#include "sink/command/shell.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "io/clock.h"
#include "io/spawn.h"
#include "io/system.h"

#define GRACE WEIR_SECONDS(1)
#define TICK_MILLIS 100
#define DESCRIPTORS_PER_CHILD 4 /* its pidfd, its standard error, and both ends of its lifeline */
#define CANNOT_RUN 126
#define NOT_FOUND 127
#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./"

/* Asks the shell a question that runs nothing. WEIR_INVALID, with what it said, if it says no. */
static weir_status ask(const char *flags, const char *script, const char *name, weir_error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return error_system(error, errno, "cannot run /bin/sh");
    }
    pid_t pid;
    struct spawn spawn = {.flags = flags,
                          .script = script,
                          .name = name,
                          .input = -1,
                          .output = ends[1],
                          .errors = ends[1],
                          .environment = environ,
                          .own_session = true};
    int code = spawn_shell(&pid, &spawn);
    close(ends[1]);
    int status = 0;
    char said[200] = "";
    if (code == 0 && TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0) {
        code = errno;
    }
    bool refused = status != 0 && read(ends[0], said, sizeof said - 1) >= 0;
    close(ends[0]);
    if (code == ECHILD) {
        return error_set(error, WEIR_UNSUPPORTED,
                         "cannot learn how commands end: this process must not ignore SIGCHLD");
    }
    if (code != 0) {
        return error_system(error, code, "cannot run /bin/sh");
    }
    return refused ? error_set(error, WEIR_INVALID, "%s", said) : WEIR_OK;
}

/* Errors name the program alone, since the rest of a command may hold a secret. */
static weir_status check_command(const char *command, weir_error *error)
{
    weir_status status = ask("-nc", command, "sink", error);
    command += strspn(command, " \t");
    size_t size = strspn(command, PLAIN_CHARACTERS);
    char program[256];
    if (status != WEIR_OK || size == 0 || size >= sizeof program ||
        !strchr(" \t\n;|", command[size]) || command[size + strspn(command + size, " ")] == '(') {
        return status;
    }
    snprintf(program, sizeof program, "%.*s", (int)size, command);
    if (strchr(program, '/')) {
        return access(program, X_OK) == 0
                   ? WEIR_OK
                   : error_system(error, errno, "sink: cannot run %s", program);
    }
    status = ask("-c", "command -v -- \"$0\"", program, error);
    if (status == WEIR_INVALID) {
        return error_set(error, WEIR_NOT_FOUND,
                         "sink: the command %s was not found on PATH: for one in this directory, "
                         "write ./%s",
                         program, program);
    }
    return status;
}

weir_status shell_describe(const struct settings *settings, const char *scheme,
                           struct sink_traits *traits, weir_error *error)
{
    if (bytes_trim(bytes_of(after_prefix(settings->sink, scheme))).size == 0) {
        return error_set(error, WEIR_INVALID, "sink: %s needs a command, such as %s./handle.sh",
                         scheme, scheme);
    }
    *traits = (struct sink_traits){
        .grouping = GROUP_SINGLE, .descriptors = DESCRIPTORS_PER_CHILD, .gives_results = true};
    return WEIR_OK;
}

static int open_pidfd(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

static weir_status check_kernel(weir_error *error)
{
    int pidfd = open_pidfd(getpid());
    if (pidfd < 0) {
        return error_system(error, errno, "sink: commands need pidfd_open, from Linux 5.3 on");
    }
    close(pidfd);
    return WEIR_OK;
}

weir_status shell_open(struct shell *shell, const struct adapter_context *context,
                       const char *command, weir_error *error)
{
    *shell = (struct shell){
        .command = command, .loop = context->loop, .timer = malloc(sizeof *shell->timer)};
    stderr_relay_open(&shell->relay, context->loop, context->logger);
    if (!shell->timer) {
        return error_no_memory(error);
    }
    uv_timer_init(&context->loop->uv, shell->timer);
    shell->timer->data = shell;
    weir_status status = check_command(command, error);
    if (status != WEIR_OK) {
        return status;
    }
    return check_kernel(error);
}

static bool has_exited(const struct shell_child *child)
{
    return poll(&(struct pollfd){.fd = child->pidfd, .events = POLLIN}, 1, 0) > 0;
}

/* Waits for the exit, and frees what the child took. */
static void reap(struct shell_child *child)
{
    int status;
    bool known = TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0)) > 0;
    child->code = known && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    child->signal = known && WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    watch_free(child->exit_watch);
    system_close(&child->pidfd);
    lifeline_close(&child->lifeline);
}

static void on_exit_of(void *user)
{
    struct shell_child *child = user;
    assert(child->pid > 1); /* or kill would reach other groups */
    if (child->link.list == &child->shell->ending) {
        kill(-child->pid, SIGKILL);
    }
    list_remove(&child->link);
    reap(child);
    struct stderr_pipe *errors = child->errors;
    stderr_pipe_flush(errors);
    child->exited(child); /* which frees the child */
    stderr_pipe_release(errors);
}

/* A child that cannot be watched is killed. */
static int watch_exit(struct shell_child *child)
{
    child->pidfd = open_pidfd(child->pid);
    int code = child->pidfd < 0 ? errno : 0;
    if (code == 0) {
        code = watch_new(&child->exit_watch, child->shell->loop, child->pidfd, on_exit_of, child);
    }
    if (code != 0) {
        kill(-child->pid, SIGKILL);
        reap(child);
        return code;
    }
    watch_for(child->exit_watch, UV_READABLE);
    return 0;
}

static int start_process(struct shell_child *child, const struct spawn *spawn)
{
    int code = lifeline_open(&child->lifeline);
    if (code != 0) {
        return code;
    }
    code = spawn_shell(&child->pid, spawn);
    if (code != 0) {
        lifeline_close(&child->lifeline);
    }
    return code;
}

int shell_start(struct shell *shell, struct shell_child *child, int input, int output,
                char *const *environment)
{
    struct spawn spawn = {.flags = "-c",
                          .script = shell->command,
                          .name = "sh",
                          .input = input,
                          .output = output,
                          .environment = environment,
                          .own_session = true,
                          .lifeline = &child->lifeline};
    child->shell = shell;
    int code = stderr_pipe_open(&child->errors, &shell->relay, &spawn.errors);
    if (code != 0) {
        return code;
    }
    code = start_process(child, &spawn);
    close(spawn.errors); /* first, so that there is a descriptor to spare for the pidfd */
    if (code == 0) {
        code = watch_exit(child);
    }
    if (code != 0) {
        stderr_pipe_release(child->errors);
        return code;
    }
    list_append(&shell->running, &child->link);
    return 0;
}

static void on_tick(uv_timer_t *timer)
{
    struct shell *shell = timer->data;
    weir_time now = clock_now();
    LIST_EACH (child, &shell->ending, struct shell_child, link) {
        if (child->kill_at <= now) {
            kill(-child->pid, SIGKILL);
        }
    }
    if (shell->ending.count == 0) {
        uv_timer_stop(timer);
    }
}

void child_end(struct shell_child *child, int signal)
{
    struct shell *shell = child->shell;
    if (child->link.list != &shell->running) {
        return;
    }
    kill(-child->pid, signal);
    child->kill_at = clock_now() + GRACE;
    list_move(&shell->ending, &child->link);
    if (shell->ending.count == 1) {
        uv_timer_start(shell->timer, on_tick, TICK_MILLIS, TICK_MILLIS);
    }
}

/* The loop does not turn while the shell closes, and a child may be waiting to write. */
static void flush_errors(struct shell *shell)
{
    LIST_EACH (child, &shell->ending, struct shell_child, link) {
        stderr_pipe_flush(child->errors);
    }
}

void shell_close(struct shell *shell, weir_duration timeout)
{
    shell->closing = true;
    weir_time deadline = clock_now() + timeout;
    LIST_EACH (child, &shell->running, struct shell_child, link) {
        child->kill_at = deadline;
        list_move(&shell->ending, &child->link);
    }
    LIST_EACH (child, &shell->ending, struct shell_child, link) {
        while (!has_exited(child) && clock_now() < MIN(child->kill_at, deadline)) {
            flush_errors(shell);
            uv_sleep(1);
        }
        on_exit_of(child);
    }
    assert(shell->running.count == 0 && shell->ending.count == 0);
    stderr_relay_close(&shell->relay);
    if (shell->timer) {
        loop_free_handle((uv_handle_t *)shell->timer);
    }
}

static void add_stderr(const struct shell_child *child, weir_message *message)
{
    weir_bytes tail = stderr_pipe_tail(child->errors);
    if (tail.size > 0 && message->reason) {
        message_set_reason(message, "%s: %.*s", message->reason, (int)tail.size, tail.data);
    }
}

enum outcome child_set_verdict(const struct shell_child *child, struct delivery *delivery,
                               weir_verdict verdict)
{
    weir_message *message = delivery->messages[0];
    message->verdict = verdict;
    if (child->code == CANNOT_RUN || child->code == NOT_FOUND) {
        const char *fault = child->code == NOT_FOUND ? "was not found" : "cannot be run";
        message_set_reason(message, "the command %s (exit status %d)", fault, child->code);
        message->verdict = child->shell->has_worked ? WEIR_BUSY : 0;
        message->down = true;
        if (!child->shell->has_worked) {
            error_format(&delivery->job.error, WEIR_NOT_FOUND,
                         "the sink's command, or one that it calls, %s (exit status %d): check its "
                         "path, its permissions, and that its #! line does not end in CRLF",
                         fault, child->code);
            return OUTCOME_FATAL;
        }
    } else if (weir_message_cancelled(message)) {
        weir_message_set_reason(message, "the command timed out");
    } else if (child->signal != 0) {
        message_set_reason(message, "the command was killed by signal %d", child->signal);
    } else {
        message_set_reason(message, "the command ended with exit status %d", child->code);
    }
    add_stderr(child, message);
    return OUTCOME_DONE;
}

void shell_postpone(struct delivery *delivery, int code)
{
    weir_error error;
    error_system(&error, code, "cannot start the command");
    delivery->messages[0]->verdict = WEIR_BUSY;
    weir_message_set_reason(delivery->messages[0], error.message);
    job_finish(&delivery->job, OUTCOME_DONE);
}
