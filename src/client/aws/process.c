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

#define LONGEST_RUN WEIR_SECONDS(60)
#define MOST_OUTPUT (1 * MIB)
#define LOOK_EVERY_MILLIS 20
#define READ_SIZE (4 * KIB)

enum { OUT, ERR, STREAMS };

struct child {
    pid_t pid;
    int ending; /* as from waitpid */
    struct pollfd pipes[STREAMS];
    struct buffer output[STREAMS];
};

/* It stays in our process group, so that it may prompt on the terminal. Returns an errno value. */
static int start(struct child *child, const char *command)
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
        child->pipes[i] = (struct pollfd){.fd = ends[0], .events = POLLIN};
        *write_ends[i] = ends[1];
    }
    if (code == 0) {
        code = spawn_shell(&child->pid, &spawn);
    }
    system_close(&spawn.input);
    system_close(&spawn.output);
    system_close(&spawn.errors);
    return code;
}

/* False if neither pipe had anything to say in that time. */
static bool read_some(struct child *child, int millis)
{
    if (poll(child->pipes, STREAMS, millis) <= 0) {
        return false;
    }
    for (size_t i = 0; i < STREAMS; i++) {
        char piece[READ_SIZE];
        ssize_t size = child->pipes[i].revents ? read(child->pipes[i].fd, piece, sizeof piece) : -1;
        if (size > 0) {
            buffer_add(&child->output[i], (weir_bytes){piece, (size_t)size});
        } else if (size == 0) {
            system_close(&child->pipes[i].fd);
        }
    }
    return true;
}

/* Waits for the command and not for its pipes, which an agent that it started may keep open. */
static weir_status await(struct aws_lookup *lookup, struct child *child, const char *origin)
{
    weir_time deadline = clock_now() + LONGEST_RUN;
    bool ended = false;
    while (read_some(child, ended ? 0 : LOOK_EVERY_MILLIS) || !ended) {
        ended = ended || waitpid(child->pid, &child->ending, WNOHANG) != 0;
        bool flooding = child->output[OUT].size + child->output[ERR].size > MOST_OUTPUT;
        if (!flooding && clock_now() < deadline && !atomic_load(lookup->search->closing)) {
            continue;
        }
        if (!ended) {
            kill(child->pid, SIGKILL);
            while (waitpid(child->pid, NULL, 0) < 0 && errno == EINTR) {
            }
        }
        return flooding ? error_set(lookup->error, WEIR_INVALID, "%s printed more than %s", origin,
                                    size_text(MOST_OUTPUT).text)
                        : error_set(lookup->error, WEIR_TIMEOUT, "%s did not finish in %s", origin,
                                    duration_text(LONGEST_RUN).text);
    }
    return child->output[OUT].failed ? error_no_memory(lookup->error) : WEIR_OK;
}

weir_status aws_run_process(struct aws_lookup *lookup, const char *origin, const char *command)
{
    struct child child = {0};
    int code = start(&child, command);
    weir_status status = code == 0 ? await(lookup, &child, origin)
                                   : error_system(lookup->error, code, "cannot start %s", origin);
    if (status == WEIR_OK && child.ending != 0) {
        weir_bytes complaint = bytes_trim(buffer_bytes(&child.output[ERR]));
        bool exited = WIFEXITED(child.ending);
        status = error_set(lookup->error, WEIR_IO, "%s ended with %s %d%s%.*s", origin,
                           exited ? "status" : "signal",
                           exited ? WEXITSTATUS(child.ending) : WTERMSIG(child.ending),
                           complaint.size > 0 ? ": " : "", QUOTE_ARG(complaint));
    }
    if (status == WEIR_OK) {
        status = aws_credentials_from_json(lookup->found, origin, buffer_bytes(&child.output[OUT]),
                                           lookup->error);
    }
    for (size_t i = 0; i < STREAMS; i++) {
        system_close(&child.pipes[i].fd);
        buffer_free(&child.output[i]);
    }
    return status;
}
