/* The command line. */
#ifndef WEIR_CLI_ARGUMENTS_H
#define WEIR_CLI_ARGUMENTS_H

#include <weir/config.h>

enum exit_status { EXIT_DONE, EXIT_FAILED, EXIT_USAGE, EXIT_REJECTED };

/* Flags that belong to a command, and are no options. */
enum flag {
    FLAG_OFFLINE,
    FLAG_JSON,
    FLAG_TO,
    FLAG_SEGMENT,
    FLAG_ID,
    FLAG_OF_KEY,
    FLAG_SINCE,
    FLAG_ERROR,
    FLAG_ALL,
    FLAG_COUNT
};

struct consumer_set;
struct arguments;

struct command {
    const char *name;
    const char *operands; /* they come before the file; NULL if it takes none */
    const char *help;
    unsigned flags; /* a bit for each that it takes */
    bool single;    /* acts on one consumer */
    enum exit_status (*perform)(struct consumer_set *consumers, const struct arguments *arguments);
};

extern const struct command commands[]; /* ends with a NULL name */
extern const weir_option command_flags[FLAG_COUNT];

struct arguments {
    bool help, version;
    const struct command *command; /* NULL only beside those two */
    const char *topic;             /* of the help, if that is no command: "dead", say; or NULL */
    const char *operands[2], *file;
    const char *flags[FLAG_COUNT]; /* NULL unless given */
    struct assignment {
        char flag[128]; /* "--rate" */
        const char *value;
    } * assignments;
    size_t assignment_count;
};

/* The arguments must be freed whatever this returns. They point into argv. */
weir_status arguments_parse(struct arguments *arguments, int argc, char **argv, weir_error *error);
void arguments_free(struct arguments *arguments);

/* NULL if there is none. */
const weir_option *arguments_find_option(const char *name);

/* Of each flag whose value a later one replaces. */
void arguments_warn_of_repeats(const struct arguments *arguments);

/* Sets what the environment says, and then what the flags say. */
weir_status arguments_apply(const struct arguments *arguments, weir_config *config,
                            weir_error *error);

#endif
