/* The engine's own state. Only the files in this folder see all the components. */
#ifndef WEIR_CORE_STATE_H
#define WEIR_CORE_STATE_H

#include "core/dispatcher/dispatcher.h"
#include "core/engine.h"
#include "core/fetcher/fetcher.h"

struct engine {
    const struct settings *settings;
    struct source *source;
    bool streaming;
    bool in_order;      /* a log whose segments have one delivery at a time */
    bool transactional; /* the sink writes in the store's transaction */

    /* The components, from the lowest. Each calls only those above it in this list, and the last
     * two do not call each other. */
    struct run run;
    struct inflight inflight;
    struct scheduler *scheduler;
    struct tracker *tracker;
    struct deadletter *deadletter;
    struct dispatcher *dispatcher;
    struct fetcher *fetcher;

    struct backoff_state store_backoff;
    struct capacity capacity; /* in this turn, once the dispatcher has started what it can */
    weir_time began;
    bool cancelled;
};

/* endings.c */

/* Asks for a stop if the input has ended, or the run has been idle or failing for too long. */
void endings_watch(struct engine *engine);
/* Of the calls to the source and the store, the kind that has been failing longest; or NULL. */
const struct backoff_state *oldest_failure(const struct engine *engine);

/* stop.c */

/* Starts a stop or takes it to its next phase, if it is time to. */
void stop_advance(struct engine *engine);
/* Ends the run, if it is time to. */
void stop_conclude(struct engine *engine);

/* report.c */

void report_turn(struct engine *engine);

#endif
