/* credential_process: a shell command that prints credentials. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/units.h"
#include "client/aws/providers.h"
#include "client/http.h"
#include "io/clock.h"
#include "io/spawn.h"
#include "io/system.h"

#define TIMEOUT WEIR_SECONDS(60)
#define MAX_OUTPUT (1 * MIB)
#define LOOK_EVERY_MILLIS 20
#define READ_SIZE (4 * KIB)

enum { OUT, ERR, STREAMS };

struct credential_process {
    pid_t pid;
    int ending; /* as from waitpid */
    struct pollfd pipes[STREAMS];
    struct buffer output[STREAMS];
};

/* It stays in our process group, so that it may prompt on the terminal. Returns an errno value. */
static int start(struct credential_process *process, const char *command)
{
    struct spawn spawn = {
        .flags = "-c", .script = command, .name = "/bin/sh", .environment = environ};
    spawn.input = open("/dev/null", O_RDONLY | O_CLOEXEC);
    int code = spawn.input < 0 ? errno : 0;
    int *write_ends[STREAMS] = {&spawn.output, &spawn.errors};
    for (size_t i = 0; i < STREAMS; i++) {
        int ends[2] = {-1, -1};
        if (pipe2(ends, O_CLOEXEC) != 0) {
            code = errno;
        }
        process->pipes[i] = (struct pollfd){.fd = ends[0], .events = POLLIN};
        *write_ends[i] = ends[1];
    }
    if (code == 0) {
        code = spawn_shell(&process->pid, &spawn);
    }
    system_close(&spawn.input);
    system_close(&spawn.output);
    system_close(&spawn.errors);
    return code;
}

/* False if neither pipe had anything to say in that time. */
static bool read_some(struct credential_process *process, int millis)
{
    if (poll(process->pipes, STREAMS, millis) <= 0) {
        return false;
    }
    for (size_t i = 0; i < STREAMS; i++) {
        char piece[READ_SIZE];
        ssize_t size =
            process->pipes[i].revents ? read(process->pipes[i].fd, piece, sizeof piece) : -1;
        if (size > 0) {
            buffer_add(&process->output[i], (weir_bytes){piece, (size_t)size});
        } else if (size == 0) {
            system_close(&process->pipes[i].fd);
        }
    }
    return true;
}

/* Waits for the command and not for its pipes, which an agent that it started may keep open. */
static weir_status await(struct aws_lookup *lookup, struct credential_process *process,
                         const char *origin)
{
    weir_time deadline = clock_now() + TIMEOUT;
    bool ended = false;
    while (read_some(process, ended ? 0 : LOOK_EVERY_MILLIS) || !ended) {
        ended = ended || waitpid(process->pid, &process->ending, WNOHANG) != 0;
        bool flooding = process->output[OUT].size + process->output[ERR].size > MAX_OUTPUT;
        if (!flooding && clock_now() < deadline && !atomic_load(lookup->search->closing)) {
            continue;
        }
        if (!ended) {
            kill(process->pid, SIGKILL);
            while (waitpid(process->pid, NULL, 0) < 0 && errno == EINTR) {
            }
        }
        return flooding ? error_set(lookup->error, WEIR_INVALID, "%s printed more than %s", origin,
                                    size_text(MAX_OUTPUT).text)
                        : error_set(lookup->error, WEIR_TIMEOUT, "%s did not finish in %s", origin,
                                    duration_text(TIMEOUT).text);
    }
    return process->output[OUT].failed ? error_no_memory(lookup->error) : WEIR_OK;
}

weir_status aws_run_process(struct aws_lookup *lookup, const char *origin, const char *command)
{
    struct credential_process process = {0};
    int code = start(&process, command);
    weir_status status = code == 0 ? await(lookup, &process, origin)
                                   : error_system(lookup->error, code, "cannot start %s", origin);
    if (status == WEIR_OK && process.ending != 0) {
        weir_bytes complaint = bytes_trim(buffer_bytes(&process.output[ERR]));
        bool exited = WIFEXITED(process.ending);
        status = error_set(lookup->error, WEIR_IO, "%s ended with %s %d%s%.*s", origin,
                           exited ? "status" : "signal",
                           exited ? WEXITSTATUS(process.ending) : WTERMSIG(process.ending),
                           complaint.size > 0 ? ": " : "", QUOTE_ARG(complaint));
    }
    if (status == WEIR_OK) {
        status = aws_credentials_from_json(lookup->found, origin,
                                           buffer_bytes(&process.output[OUT]), lookup->error);
    }
    for (size_t i = 0; i < STREAMS; i++) {
        system_close(&process.pipes[i].fd);
        buffer_free(&process.output[i]);
    }
    return status;
}
