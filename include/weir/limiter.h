/* A limiter grants credits at a rate. It is thread-safe and reference-counted.
 *
 * A limit is text: "50/s", "3000/min", "1/10s", "5MiB/s", "50/s burst 10", "unlimited", or tagged:
 * "read=100/s burst 20, write=5/s". "0/s" pauses. The default burst is one credit plus 20 ms'
 * worth, and a limiter starts full. In any span T it grants at most max(burst, largest request) +
 * rate x T. Each tag serves its callers in the order they came.
 *
 * "100/10s quota" grants at most 100 in any 10 s. Limits that are joined by "and" are charged
 * together. Each takes what a call wants, unless it says "cost request" or "cost N": it then takes
 * 1 or N for the call, as in "500/min cost request and 200000/min". */
#ifndef WEIR_LIMITER_H
#define WEIR_LIMITER_H

#include <weir/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weir_limiter weir_limiter;

typedef struct {
    const char *tag;
    uint64_t wanted;
    uint64_t granted; /* filled in, whatever the result */
} weir_credit;

WEIR_API weir_status weir_limiter_new(weir_limiter **limiter, const char *limit, weir_error *error);
/* One limit for all who use that name in that store: "redis://...", "postgres://..." or
 * "sqlite:PATH". The limit that was set last holds for all. It fails if the store cannot be
 * reached; in a later outage it grants nothing. A call that needs the store's answer may outlast
 * its time-out by up to a second, and one that is refused leaves its credits booked for its return.
 */
WEIR_API weir_status weir_limiter_new_shared(weir_limiter **limiter, const char *limit,
                                             const char *store, const char *name,
                                             weir_error *error);

WEIR_API weir_limiter *weir_limiter_ref(weir_limiter *limiter);
/* Takes NULL. */
WEIR_API void weir_limiter_unref(weir_limiter *limiter);

/* Optional. Makes this one of `tasks` limiters that divide each rate and burst evenly, without
 * talking to each other. A burst stays at least 1. A shared limiter is not divided. */
WEIR_API weir_status weir_limiter_init(weir_limiter *limiter, uint32_t tasks, weir_error *error);

/* Waits until the credits are earned, however many: it never borrows. When the time-out comes first
 * it takes those that are there, and returns WEIR_TIMEOUT. To wait for ever for more than a quota
 * is WEIR_INVALID. `granted` may be NULL. */
WEIR_API weir_status weir_limiter_acquire(weir_limiter *limiter, uint64_t wanted,
                                          weir_duration timeout, uint64_t *granted,
                                          weir_error *error);
/* The same for several tags, which are charged in one step; on a time-out each gives what it has.
 * An unknown or repeated tag is WEIR_INVALID, and nothing is charged. */
WEIR_API weir_status weir_limiter_acquire_tagged(weir_limiter *limiter, weir_credit *credits,
                                                 size_t count, weir_duration timeout,
                                                 weir_error *error);

/* All or nothing, without waiting. A refusal is WEIR_TIMEOUT and costs nothing. `retry_after`,
 * which may be NULL, then says when to come back: WEIR_FOREVER above a burst or a quota, or at a
 * rate of 0. */
WEIR_API weir_status weir_limiter_try(weir_limiter *limiter, uint64_t wanted,
                                      weir_duration *retry_after, weir_error *error);
WEIR_API weir_status weir_limiter_try_tagged(weir_limiter *limiter, weir_credit *credits,
                                             size_t count, weir_duration *retry_after,
                                             weir_error *error);

/* The tags, in the order they were written; NULL past the last. Valid as long as the limiter. */
WEIR_API const char *weir_limiter_tag(const weir_limiter *limiter, size_t index);

/* Changes the limit at once, for waiters too. It must name the same tags, or be "unlimited".
 * Credits on hand are kept, up to the new burst, and none are added. A quota keeps its use.
 * While weir_admin_set overrides a consumer of this limiter, the change waits for that to end. */
WEIR_API weir_status weir_limiter_set(weir_limiter *limiter, const char *limit, weir_error *error);
/* Writes the limit as it was last set, cut to fit, and returns its whole length, like snprintf. */
WEIR_API size_t weir_limiter_text(weir_limiter *limiter, char *text, size_t capacity);

/* Ends every wait. From now on each acquire and try is WEIR_CLOSED, and a consumer gets nothing. */
WEIR_API void weir_limiter_close(weir_limiter *limiter);

#ifdef __cplusplus
}
#endif

#endif
