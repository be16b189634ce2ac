/* Environment variables in a value. */
#ifndef WEIR_CONFIG_EXPAND_H
#define WEIR_CONFIG_EXPAND_H

#include "base/buffer.h"

#define MAX_VALUE_SIZE MIB

/* Appends `text` with ${NAME} and ${NAME:-default} replaced. What comes from a variable is not
 * looked at again. "$${" stands for "${". ${WEIR_MESSAGE_...} stays for a command's shell to read.
 * An error starts with `place`. On success out->data is not NULL. */
weir_status expand(struct buffer *out, const char *text, const char *place, weir_error *error);

#endif
