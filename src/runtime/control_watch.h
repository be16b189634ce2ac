/* Reads a consumer's stored pauses and overrides while it runs. Only the loop's thread calls it. */
#ifndef WEIR_RUNTIME_CONTROL_WATCH_H
#define WEIR_RUNTIME_CONTROL_WATCH_H

#include "port/adapter_context.h"
#include "runtime/controls.h"

struct control_watch;

/* Blocks for a first reading. Gives NULL if there is neither a store nor a limit store. The watch
 * must be closed whatever this returns. */
weir_status control_watch_open(struct control_watch **watch, const struct adapter_context *context,
                               weir_error *error);
/* After the store is closed. Takes NULL. */
void control_watch_close(struct control_watch *watch);

/* Starts a reading if one is due, and returns when the next is. */
weir_time control_watch_turn(struct control_watch *watch, weir_time now);
/* Whether they have changed since the last call. If so, the caller frees `controls`. */
bool control_watch_take(struct control_watch *watch, struct controls *controls);

#endif
