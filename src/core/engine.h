/* The engine decides everything, and does nothing itself: it has no I/O, clock or threads.
 *
 * Time comes in through engine_turn, and events as finished jobs; actions go out as jobs through
 * the ports. One thread makes every call. The calls other than engine_turn only take note, so a
 * turn must follow them. */
#ifndef WEIR_CORE_ENGINE_H
#define WEIR_CORE_ENGINE_H

#include <weir/stats.h>

#include "base/buffer.h"
#include "flow/gate.h"
#include "port/rate_limit.h"
#include "port/results.h"
#include "port/sink.h"

/* All of it must outlive the engine's last turn; the gates, the engine itself. */
struct engine_parts {
    const struct settings *settings;
    struct source *source;
    struct sink *sink;
    struct store *store;                 /* may be NULL */
    struct source *waiting;              /* the store's; NULL if messages cannot wait there */
    struct result_output *result_output; /* for results that the store does not save */
    struct rate_limit *rate_limit;
    struct key_rate_limit *key_rate_limit;
    struct position start;     /* of a log with no store */
    weir_duration wall_offset; /* from the clock of engine_turn to nanoseconds since 1970 */
    uint64_t seed;

    /* The user's gates. The two calls bracket each use of the chain, and may be NULL. */
    const struct gate *gates;
    size_t gate_count;
    void (*lock_gates)(void);
    void (*unlock_gates)(void);

    void *user;
    bool (*shares_gates)(void *user); /* with another consumer; may be NULL */
    void (*hurry)(void *user);        /* a job has finished: turn again soon */
    weir_checkpoint *(*make_checkpoint)(const struct checkpoint_maker *maker);
    /* Set for a stream, which fetches on demand. After telling of an error, the engine fetches
     * nothing until engine_resume. */
    void (*tell_reader)(void *user, const weir_error *error);
};

struct engine;

/* NULL without memory. */
struct engine *engine_new(const struct engine_parts *parts);
/* The adapters must be closed first. */
void engine_free(struct engine *engine);

/* Takes in what has finished, and starts what can start. Returns when the next turn is due. */
weir_time engine_turn(struct engine *engine, weir_time now);

/* Stops gracefully, by `deadline` at the latest. A later call can only bring that forward. */
void engine_stop(struct engine *engine, weir_time deadline);
/* Likewise, and the run then fails. */
void engine_fail_no_memory(struct engine *engine);
/* Whether the run is over. If so, *result says how it ended, unless it is NULL. */
bool engine_done(const struct engine *engine, weir_error *result);
/* The run is over, but the sink has yet to finish a delivery that was given up on. */
bool engine_has_stragglers(const struct engine *engine);

void engine_wake_gates(struct engine *engine);
/* Either may be AUTOMATIC. */
void engine_set_limits(struct engine *engine, uint32_t concurrency, uint32_t max_in_flight);
void engine_checkpoint(struct engine *engine, const struct checkpoint_maker *checkpoint);

/* All that is paused. What is left out is resumed. */
struct pauses {
    bool all;
    weir_duration age;      /* of that pause, which may have begun before this run */
    const weir_bytes *keys; /* limit keys */
    size_t key_count;
};
void engine_set_pauses(struct engine *engine, const struct pauses *pauses, weir_time now);
/* Ends a wait that the receiver asked for: of that limit key, or with no bytes, of all. */
void engine_end_wait(struct engine *engine, weir_bytes key, weir_time now);

/* For a stream. */
void engine_request(struct engine *engine, uint64_t count);
void engine_resume(struct engine *engine);
/* Stops, and hands back what the reader holds without waiting for it. */
void engine_cancel(struct engine *engine, weir_time deadline);
/* The input has ended, and the reader has been given all of it. */
bool engine_exhausted(const struct engine *engine);

/* Somebody reads the statistics, so keep up those that are sampled, for a while. */
void engine_watch_backlog(struct engine *engine, weir_time now);
/* As of the last turn. */
const weir_stats *engine_stats(const struct engine *engine);
/* Appends members of a JSON object: see weir_consumer_describe. */
void engine_describe(const struct engine *engine, struct buffer *out);
/* For tests, between turns: recounts the engine's counters from its lists, and names the first that
 * is wrong. NULL if none is. */
const char *engine_check(const struct engine *engine);

#endif
