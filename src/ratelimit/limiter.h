/* Limiters and key limits, as a consumer draws on them.
 *
 * Without a limit store a pace works from the `now` that it is given and reads no clock, and the
 * loop may be NULL. A refusal only ever lowers *retry_at, which starts as NEVER. Each close takes
 * NULL. */
#ifndef WEIR_RATELIMIT_LIMITER_H
#define WEIR_RATELIMIT_LIMITER_H

#include "port/rate_limit.h"
#include "port/settings.h"

struct loop;

/* From `rate`, which may be NULL, `tasks`, the `limit-` options and the logger. It connects to a
 * limit store, but changes nothing there until a pace is used. */
weir_status limiter_open(weir_limiter **limiter, const struct settings *settings,
                         weir_error *error);

/* Takes its own reference. A change of the limit wakes the loop. */
weir_status rate_limit_open(struct rate_limit **rate_limit, weir_limiter *limiter,
                            struct loop *loop, weir_error *error);
void rate_limit_close(struct rate_limit *rate_limit);

/* From `key-rate`, which may be NULL, and the rest as limiter_open. Its refusals always name a
 * time, at most a second away, so that a parked key learns of a change without being told. */
weir_status key_rate_limit_open(struct key_rate_limit **rate_limit, const struct settings *settings,
                                struct loop *loop, weir_error *error);
/* Any thread. NULL lifts the limit. */
weir_status key_rate_limit_set(struct key_rate_limit *rate_limit, const char *limit,
                               weir_error *error);
void key_rate_limit_close(struct key_rate_limit *rate_limit);

#endif
