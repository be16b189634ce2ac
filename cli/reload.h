/* SIGHUP. */
#ifndef WEIR_CLI_RELOAD_H
#define WEIR_CLI_RELOAD_H

#include "consumer_set.h"

/* Reads the options again, and makes all the changes that need no restart, or none. It logs what
 * it did, and what it left. */
void reload(struct consumer_set *consumers, const struct arguments *arguments);

#endif
