/* A job is one thing that the engine asks of a source, a sink or a store.
 *
 * - The engine owns it, and lends it to the adapter until job_finish.
 * - Every job is finished exactly once, on the loop's thread, perhaps before the call that started
 *   it returns. Finishing only queues it, so the engine is never re-entered.
 * - An adapter gives its own calls time-outs: no job but a delivery may hang.
 * - Closing an adapter drops the jobs that it still has. It must not touch them afterwards. */
#ifndef WEIR_PORT_JOB_H
#define WEIR_PORT_JOB_H

#include "base/list.h"

enum outcome {
    OUTCOME_DONE,
    OUTCOME_AGAIN,  /* failed, with no effect; it may work later, and the engine backs off */
    OUTCOME_FENCED, /* the claim is gone, or a commit's result is unknown: claim afresh */
    OUTCOME_FATAL   /* failed, and will until someone acts: the run ends */
};

/* Where finished jobs wait for the engine's next turn. */
struct inbox {
    struct list jobs;
    void (*hurry)(void *user); /* keeps the loop from sleeping */
    void *user;
};

struct job {
    struct link link; /* the adapter may queue the job by this until it finishes it */
    struct inbox *inbox;
    struct op *op; /* the engine's own */
    void *state;   /* the adapter's own; NULL at the start */
    enum outcome outcome;
    weir_error error; /* the adapter fills it in for any outcome but OUTCOME_DONE */
};

static inline void job_finish(struct job *job, enum outcome outcome)
{
    job->outcome = outcome;
    list_move(&job->inbox->jobs, &job->link);
    job->inbox->hurry(job->inbox->user);
}

#endif
