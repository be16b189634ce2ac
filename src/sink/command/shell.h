/* Runs the user's command as child processes, each the leader of a session of its own: Ctrl-C does
 * not reach them, and all that one starts can be ended with it, or with this process. Loop thread
 * only.
 *
 * A pidfd tells the loop of each child's exit, so the host program keeps SIGCHLD for itself. */
#ifndef WEIR_SINK_COMMAND_SHELL_H
#define WEIR_SINK_COMMAND_SHELL_H

#include "io/lifeline.h"
#include "io/watch.h"
#include "port/sink.h"
#include "sink/command/stderr.h"

struct shell {
    const char *command;
    struct loop *loop;
    struct stderr_relay relay;
    uv_timer_t *timer; /* ticks while any child is being ended */
    struct list running, ending;
    bool has_worked; /* the command has been seen to work */
    bool closing;
};

/* Part of the caller's own struct, which is borrowed from shell_start until `exited`. */
struct shell_child {
    /* Is also called while the shell closes. */
    void (*exited)(struct shell_child *child);
    int code;   /* the exit status; -1 after a signal, or if it cannot be known */
    int signal; /* that ended it, or 0 */

    struct shell *shell;
    struct link link;
    pid_t pid; /* not reaped until `exited`, so no other process can have it */
    struct lifeline lifeline;
    struct stderr_pipe *errors;
    int pidfd;
    struct fd_watch *exit_watch;
    weir_time kill_at;
};

/* For sink_kind.describe: the sink's address is `scheme`, and then a command. */
weir_status shell_describe(const struct settings *settings, const char *scheme,
                           struct sink_traits *traits, weir_error *error);

/* Refuses a command that plainly cannot run. The shell must be closed whatever this returns. */
weir_status shell_open(struct shell *shell, const struct adapter_context *context,
                       const char *command, weir_error *error);

/* An `output` of -1 is this process's own. Returns 0 or an errno. */
int shell_start(struct shell *shell, struct shell_child *child, int input, int output,
                char *const *environment);

/* Gives the children `timeout` to exit, and kills those that have not. */
void shell_close(struct shell *shell, weir_duration timeout);

/* Sends its group `signal`, which may be 0, and SIGKILL when the child exits or a second later. */
void child_end(struct shell_child *child, int signal);

/* Gives the message the verdict for a child that exited without accepting it: `verdict`, unless
 * the command itself is at fault. Returns the delivery's outcome. */
enum outcome child_set_verdict(const struct shell_child *child, struct delivery *delivery,
                               weir_verdict verdict);

/* Finishes a delivery that found no memory, descriptor or process, which is not its fault. */
void shell_postpone(struct delivery *delivery, int code);

#endif
