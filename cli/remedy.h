/* The whole command that acts on a consumer of this run, as a shell reads it. */
#ifndef WEIR_CLI_REMEDY_H
#define WEIR_CLI_REMEDY_H

#include "consumer_set.h"

struct remedy {
    const char *command;     /* "dead retry" */
    const char *operands[2]; /* may be NULL */
    const char *key;         /* for --of-key; may be NULL */
};

/* Appends it with this run's file and those of its options that the command needs. A value that may
 * hold a secret is left to a variable, as in --sink "${WEIR_SINK:?}". The line is left
 * empty if the command does not fit. Any thread. */
void remedy_write(struct line *line, const struct consumer *consumer, struct remedy remedy);
/* Appends "cd FOLDER && ", for a reader who is not in this run's folder. */
void remedy_write_folder(struct line *line);

#endif
