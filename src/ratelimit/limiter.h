/* Limiters and key limits, as a consumer draws on them.
 *
 * Without a store they work from the `now` that they are given and read no clock, and the loop may
 * be NULL. A refusal only ever lowers *retry_at, which starts as NEVER. Each close takes NULL. */
#ifndef WEIR_RATELIMIT_LIMITER_H
#define WEIR_RATELIMIT_LIMITER_H

#include "port/rate_limit.h"
#include "port/settings.h"

struct loop;

/* From `rate`, which may be NULL, `tasks`, the `limit-` options and the logger. It connects to a
 * limit store, but changes nothing there until a consumer's first turn. */
weir_status limiter_open(weir_limiter **limiter, const struct settings *settings,
                         weir_error *error);

/* Has a limiter that has no store keep its use in the consumer's, if there is one. It must be
 * followed by the limiter's first use. `is_own`: the limiter ends with this consumer. */
weir_status limiter_use_store(weir_limiter *limiter, const struct settings *settings, bool is_own,
                              weir_error *error);

/* Any thread. Sets limits that beat those of weir_limiter_set, until NULL ends that. Of several
 * holders' the latest is in force. Meanwhile no other process raises them in the store. */
weir_status limiter_override(weir_limiter *limiter, const void *holder, const char *limit,
                             weir_error *error);

/* Takes its own reference. A change of the limit wakes the loop. */
weir_status rate_limit_open(struct rate_limit **rate_limit, weir_limiter *limiter,
                            struct loop *loop, weir_error *error);
void rate_limit_close(struct rate_limit *rate_limit);

/* From `key-rate`, which may be NULL, and the rest as limiter_open. Its refusals always name a
 * time, at most a second away, so that a parked key learns of a change without being told. */
weir_status key_rate_limit_open(struct key_rate_limit **rate_limit, const struct settings *settings,
                                struct loop *loop, weir_error *error);
/* As limiter_use_store. */
weir_status key_rate_limit_use_store(struct key_rate_limit *rate_limit,
                                     const struct settings *settings, weir_error *error);
/* Any thread. NULL lifts the limit. */
weir_status key_rate_limit_set(struct key_rate_limit *rate_limit, const char *limit,
                               weir_error *error);
void key_rate_limit_close(struct key_rate_limit *rate_limit);

/* For commands: each blocks, and changes no rate. The settings name a limit store, and their `rate`
 * and `key-rate` say which tags and limits there are. */

/* How much is left of the fleet's Retry-After; 0 if there is none. */
weir_status limit_pause_read(const struct settings *settings, weir_duration *left,
                             weir_error *error);
/* Ends that, or the pause of one limit key if `key` is not empty. */
weir_status limit_pause_lift(const struct settings *settings, weir_bytes key, weir_error *error);

#endif
