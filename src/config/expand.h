/* Environment variables in a value. */
#ifndef WEIR_CONFIG_EXPAND_H
#define WEIR_CONFIG_EXPAND_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/variables.h"

#define MAX_VALUE_SIZE MIB

/* A zeroed one is empty. */
struct expansion {
    struct buffer text;
    struct buffer spans; /* where the variables' values are in it */
};

/* Appends `text` with ${NAME} and ${NAME:-default} replaced. What comes from a variable is not
 * looked at again. "$${" stands for "${". ${WEIR_MESSAGE_...} stays for a command's shell to read.
 * An error starts with `place`. On success the text's data is not NULL. */
weir_status expand(struct expansion *expansion, const char *text, const char *place,
                   weir_error *error);
/* They point into its text. False without memory. */
bool expansion_variables(const struct expansion *expansion, struct arena *arena,
                         struct variables *variables);
void expansion_clear(struct expansion *expansion);
void expansion_free(struct expansion *expansion);

#endif
