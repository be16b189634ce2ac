/* Keeps a dry run from deleting a queue's messages. Their acknowledgements go no further than here,
 * and they stay hidden until the run has ended, so that none is received twice. */
#ifndef WEIR_RUNTIME_DRY_RUN_H
#define WEIR_RUNTIME_DRY_RUN_H

#include "io/loop.h"
#include "port/source.h"

/* Says what it does, and puts itself between the engine and a queue. Closing that then turns the
 * loop until the messages have been handed back. */
weir_status dry_run_begin(const struct adapter_context *context, weir_error *error);

#endif
