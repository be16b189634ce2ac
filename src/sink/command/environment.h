/* The environment of an exec: command: this process's own, and the message's WEIR_MESSAGE_*. */
#ifndef WEIR_SINK_COMMAND_ENVIRONMENT_H
#define WEIR_SINK_COMMAND_ENVIRONMENT_H

#include "port/message.h"

/* The system bounds one variable, and all of them together. */
#define MAX_VARIABLE_SIZE (32 * KIB)
#define MAX_VARIABLE_BYTES (96 * KIB)

/* Lives in the arena; NULL without memory. `*omitted` counts the variables that were too large. */
char **environment_for(const weir_message *message, struct arena *arena, size_t *omitted);

#endif
