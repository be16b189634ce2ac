/* The dispatcher fills free slots from the scheduler, times deliveries out, and acts on their
 * verdicts. It is the one place where credits are taken.
 *
 * Credits are never refunded, so the fetcher only looks at the limiter. With refunds, credits that
 * sat in long polls would come back together and break the rate's bound. */
#ifndef WEIR_CORE_DISPATCHER_DISPATCHER_H
#define WEIR_CORE_DISPATCHER_DISPATCHER_H

#include "core/results/results.h"
#include "core/run/capacity.h"
#include "port/rate_limit.h"

struct dispatcher_config {
    struct run *run;
    struct scheduler *scheduler;
    struct deadletter *deadletter;
    struct results *results; /* NULL unless they are saved */
    struct sink *sink;
    struct rate_limit *rate_limit;
    struct key_rate_limit *key_rate_limit;
    const struct cost *cost; /* NULL unless that option is set */

    uint32_t concurrency; /* may be AUTOMATIC */
    uint32_t batch;
    uint32_t attempts;
    const struct retry_schedule *backoff;
    weir_duration retry_for;
    uint32_t outage_after;
    bool has_limit_key;   /* the user has named one, or the host is one */
    bool host_varies;     /* it comes from the message, so there is no overall outage */
    bool key_concurrency; /* it is limited */
    weir_duration timeout;
    uint32_t max_result_size; /* 0 unless results are wanted */
    bool on_demand;           /* a stream: its reader's demand takes the place of slots */
    bool in_order;            /* each segment has one delivery at a time, in order */
    bool transactional;       /* the sink writes in the store's transaction */
    bool can_roll_back; /* a delivery can be tried and undone, so a probe may be out of order */
};

struct dispatcher;

/* NULL without memory. */
struct dispatcher *dispatcher_new(struct dispatcher_config config);
void dispatcher_free(struct dispatcher *dispatcher);

void dispatcher_set_concurrency(struct dispatcher *dispatcher, uint32_t concurrency);
void dispatcher_add_demand(struct dispatcher *dispatcher, uint64_t count);
/* The run is paused at that time, or is so no longer. Paused time does not count for `retry-for`.
 */
void dispatcher_note_pause(struct dispatcher *dispatcher, weir_time at);
/* As engine_end_wait. */
void dispatcher_end_wait(struct dispatcher *dispatcher, weir_bytes key, weir_time now);
/* While it is set, nothing starts. */
void dispatcher_wait_for_results(struct dispatcher *dispatcher, bool waits);

/* Times deliveries out. */
void dispatcher_watch(struct dispatcher *dispatcher);
/* Starts what can start. */
void dispatcher_turn(struct dispatcher *dispatcher);
/* Cancels the deliveries that hold only this segment's messages, or all for NULL. They spend no
 * attempt. Returns how many. */
uint32_t dispatcher_cancel(struct dispatcher *dispatcher, const struct segment *segment);
/* Gives every message that is still with the sink back to its tracker, whatever the sink does. */
void dispatcher_abandon(struct dispatcher *dispatcher);

struct capacity dispatcher_capacity(const struct dispatcher *dispatcher);
/* Whether the sink has yet to finish a delivery that was abandoned. */
bool dispatcher_has_stragglers(const struct dispatcher *dispatcher);
/* Which of the receiver's own limits held deliveries back in this turn; NULL if none did. */
const char *dispatcher_describe_pace(const struct dispatcher *dispatcher);
/* Fills in what has been learned of them, or announced. */
void dispatcher_report_limits(const struct dispatcher *dispatcher, weir_stats *stats);

/* How the receiver has been answering, for telling the user. */
struct answers {
    weir_time silent_since;   /* its last answer; or the first start after nothing was running */
    weir_duration usual_time; /* of a success; 0 before the first */
    bool mostly_failing;      /* of late */
    bool probing;             /* it is in an outage, or keeps refusing */
    weir_time paused_until;
    /* The last failure. */
    weir_time failed_at;
    weir_verdict verdict;
    bool down;
    const char *failure;
};
struct answers dispatcher_answers(const struct dispatcher *dispatcher);
/* Whether a limit key or a host is paused for its failures. */
bool dispatcher_has_unhealthy(const struct dispatcher *dispatcher);
/* Appends some of those, as the elements of a JSON array. */
void dispatcher_describe_unhealthy(const struct dispatcher *dispatcher, struct buffer *out);

/* The receiver's last refusal. */
const char *dispatcher_refusal(const struct dispatcher *dispatcher);
/* What would make dead letters of the messages that draw that refusal. May be NULL. */
const char *dispatcher_remedy(const struct dispatcher *dispatcher);
/* If it refused in this turn: since when it has been failing. Otherwise NEVER, since nothing is
 * known between refusals. With `any`, that includes the time in which nothing has happened but the
 * failures of messages and keys that are known to have trouble of their own. */
weir_time dispatcher_failing_since(const struct dispatcher *dispatcher, bool any);
/* For a check: how many entries are in its deliveries. */
size_t dispatcher_count_entries(const struct dispatcher *dispatcher);

#endif
