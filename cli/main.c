/* The weir program. It knows the library only through its public headers. */
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "commands.h"
#include "consumer_set.h"
#include "log.h"
#include "output.h"

#define ENOUGH_DESCRIPTORS 65536
#define CHOOSES_LETTERS (1U << FLAG_ID | 1U << FLAG_OF_KEY)
#define FILTERS_LETTERS (CHOOSES_LETTERS | 1U << FLAG_SINCE | 1U << FLAG_ERROR)

const struct command commands[] = {
    {"run", NULL, "Consume, until the input ends or a signal says stop.", 0, false, command_run},
    {"check", NULL, "Validate the options, then try each connection. It takes no message.",
     1U << FLAG_OFFLINE, false, command_check},
    {"status", NULL,
     "Show a consumer's state. That is its backlog, pauses, overrides, dead and waiting messages, "
     "and segments. With only `--store`, list the consumers.",
     1U << FLAG_JSON, false, command_status},
    {"pause", NULL, "Pause a consumer in all its processes. That outlasts restarts.",
     1U << FLAG_OF_KEY, false, command_pause},
    {"resume", NULL, "End a pause, and any wait that the receiver has asked for.",
     1U << FLAG_OF_KEY, false, command_resume},
    {"set", "OPTION VALUE",
     "Override an option in all of a consumer's processes. It takes `rate`, `key-rate`, "
     "`concurrency` or `max-in-flight`, and outlasts restarts.",
     0, true, command_set},
    {"unset", "OPTION", "End an override.", 0, true, command_set},
    {"dead list", NULL, "Print the dead letters. Oldest first, a JSON object a line.",
     FILTERS_LETTERS, true, command_dead_list},
    {"dead summary", NULL, "Count the dead letters by error and by key.",
     FILTERS_LETTERS | 1U << FLAG_JSON, true, command_dead_summary},
    {"dead retry", NULL, "Deliver dead letters again, each key's in order.", CHOOSES_LETTERS, true,
     command_dead_retry},
    {"dead drop", NULL, "Delete dead letters for good.", CHOOSES_LETTERS | 1U << FLAG_ALL, true,
     command_dead_drop},
    {"waiting list", NULL, "Print the messages that wait in the store. A JSON object a line.",
     FILTERS_LETTERS, true, command_waiting_list},
    {"waiting retry", NULL, "Make waiting messages due now. A run delivers them.",
     CHOOSES_LETTERS | 1U << FLAG_ALL, true, command_waiting_retry},
    {"waiting drop", NULL, "Delete waiting messages for good.", CHOOSES_LETTERS | 1U << FLAG_ALL,
     true, command_waiting_drop},
    {"reset", NULL, "Move a stopped consumer. Messages that come again are flagged as replayed.",
     1U << FLAG_TO | 1U << FLAG_SEGMENT, true, command_reset},
    {"split", "SEGMENT", "Halve a segment of a table. Consumers may be running.", 0, true,
     command_split},
    {"merge", "SEGMENT", "Join a segment with its other half. Consumers may be running.", 0, true,
     command_merge},
    {0},
};

const weir_option command_flags[FLAG_COUNT] = {
    [FLAG_OFFLINE] = {"offline", .help = "Try no connection."},
    [FLAG_JSON] = {"json", .help = "Print a JSON object for each consumer."},
    [FLAG_TO] = {"to", .value = "start|end|POSITION", .initial = "start", .help = "Where to."},
    [FLAG_SEGMENT] = {"segment", .value = "ID", .help = "Only this segment or Kafka partition."},
    [FLAG_ID] = {"id", .value = "ID", .help = "Only the message with this id."},
    [FLAG_OF_KEY] = {"of-key", .value = "KEY", .help = "Only the messages of this key."},
    [FLAG_SINCE] =
        {"since", .value = "DURATION|TIME",
         .help = "Only those that failed since then, such as `2h` or `2030-01-31T09:00:00Z`."},
    [FLAG_ERROR] = {"error", .value = "TEXT", .help = "Only those whose error holds this text."},
    [FLAG_ALL] = {"all", .help = "Every one."},
};

/* Each delivery may take a descriptor or two. Commands inherit the limit, and some go through every
 * number below it, so it is not raised further than `concurrency` can need. */
static void allow_more_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < ENOUGH_DESCRIPTORS) {
        limit.rlim_cur = MIN(limit.rlim_max, ENOUGH_DESCRIPTORS);
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static void prepare_process(void)
{
    /* Were one of these closed, the store could be opened as it, and a log line written into it.
     * Opened the wrong way round, each still fails when it is used. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0) {
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
        }
    }
    /* A closed pipe or a file at its limit is an error to report, and no reason to die. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* Were it inherited as ignored, no command's exit status could be read. */
    signal(SIGCHLD, SIG_DFL);
    allow_more_descriptors();
    /* Or glibc gives each large reply's pages back to the kernel, and faults them in for the next.
     */
    mallopt(M_MMAP_THRESHOLD, 8 << 20);
    mallopt(M_TRIM_THRESHOLD, 16 << 20);
    setlocale(LC_CTYPE, "C.UTF-8");
}

static enum exit_status perform(const struct arguments *arguments)
{
    if (arguments->help) {
        print_help(arguments);
        return EXIT_DONE;
    }
    if (arguments->version) {
        printf("weir %s\n", weir_version());
        return EXIT_DONE;
    }
    struct consumer_set consumers;
    weir_error error;
    weir_status status = consumer_set_load(&consumers, arguments, &error);
    log_configure(status == WEIR_OK ? consumers.items[0].config : consumers.given);
    arguments_warn_of_repeats(arguments);
    enum exit_status result = status == WEIR_OK ? arguments->command->perform(&consumers, arguments)
                                                : log_wrong_options(NULL, &error);
    log_flush(true);
    consumer_set_free(&consumers);
    return result;
}

int main(int argc, char **argv)
{
    prepare_process();
    struct arguments arguments;
    weir_error error;
    enum exit_status result = arguments_parse(&arguments, argc, argv, &error) == WEIR_OK
                                  ? perform(&arguments)
                                  : log_wrong_options(NULL, &error);
    arguments_free(&arguments);

    /* A reader that has seen enough, such as head, is no failure. */
    fflush(stdout);
    int code = output_error();
    if (code != 0 && code != EPIPE) {
        log_say(WEIR_LOG_ERROR, NULL, "cannot write to standard output: %s", strerror(code));
        result = EXIT_FAILED;
    }
    return (int)result;
}
