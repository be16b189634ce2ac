/* Failures in a row of one kind of call to the source or the store, and when to call again. */
#ifndef WEIR_CORE_RUN_BACKOFF_STATE_H
#define WEIR_CORE_RUN_BACKOFF_STATE_H

#include "core/run/run.h"

enum service { SERVICE_SOURCE, SERVICE_STORE };

/* Zeroed but for `service`, it says that all is well. */
struct backoff_state {
    enum service service;
    uint32_t failures;
    weir_time since, retry_at;
    weir_error error;
};

/* "source" or "store". */
const char *service_name(enum service service);

/* Notes a failure that may pass, and sets when to try again. */
void backoff_failed(struct run *run, struct backoff_state *state, const weir_error *error);
void backoff_succeeded(struct run *run, struct backoff_state *state);
/* Calls one of those two, or fails the run, as the job's outcome says. */
void backoff_note_job(struct run *run, struct backoff_state *state, const struct job *job);

/* Only a later call would clear a failure, so its owner forgets one that no call will follow. */
static inline void backoff_forget(struct backoff_state *state)
{
    state->failures = 0;
}

static inline bool backoff_is_failing(const struct backoff_state *state)
{
    return state->failures > 0;
}

#endif
