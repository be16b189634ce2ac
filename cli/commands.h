/* What each command does. Each reports its own errors. */
#ifndef WEIR_CLI_COMMANDS_H
#define WEIR_CLI_COMMANDS_H

#include "arguments.h"

typedef enum exit_status command_function(struct consumer_set *consumers,
                                          const struct arguments *arguments);

/* run.c */
command_function command_run, command_dead_retry;
/* admin.c */
command_function command_check, command_dead_drop, command_waiting_retry, command_waiting_drop,
    command_reset, command_split, command_merge;
/* lists.c */
command_function command_dead_list, command_dead_summary, command_waiting_list;
/* inspect.c */
command_function command_status;
/* controls.c */
command_function command_pause, command_resume, command_set;

/* help.c */
void print_help(const struct arguments *arguments);

#define NO_SUCH_LETTERS                                                                            \
    "no dead letter was found; `weir dead list` shows each one's whole id and key"

#endif
