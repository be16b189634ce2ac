/* The oldest dead letters of each consumer, without their bodies, for /status. A thread of its own
 * reads the store, and only while someone is looking, so a store that hangs cannot stall the
 * server. */
#ifndef WEIR_CLI_LETTERS_H
#define WEIR_CLI_LETTERS_H

#include "consumer_set.h"
#include "record.h"

struct letters;

/* They must be stopped whatever this returns. */
weir_status letters_start(struct letters **letters, const struct consumer_set *consumers,
                          weir_error *error);
/* Takes NULL. */
void letters_stop(struct letters *letters);

/* Starts a reading if the last is stale, and waits a moment for it. */
void letters_refresh(struct letters *letters);
/* What was last read for that consumer, which the caller owns: {"oldest": [...], "more": false,
 * "summary": {...}}, the last from weir_admin_summarize_dead. NULL if it has no store, or that has
 * not answered yet. */
json_object *letters_of(struct letters *letters, size_t index);

#endif
