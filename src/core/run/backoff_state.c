#include "core/run/backoff_state.h"

#include "base/random.h"
#include "base/units.h"

static const struct backoff delays = {WEIR_MILLIS(100), WEIR_SECONDS(5)};

const char *service_name(enum service service)
{
    return service == SERVICE_SOURCE ? "source" : "store";
}

void backoff_failed(struct run *run, struct backoff_state *state, const weir_error *error)
{
    if (state->failures == 0 || strcmp(state->error.message, error->message) != 0) {
        log_warning(run->logger, "%s; trying the %s again", error->message,
                    service_name(state->service));
    }
    state->error = *error;
    if (state->failures == 0) {
        state->since = run->now;
    } else if (run->now < state->retry_at) {
        return; /* this call was under way when the last one failed */
    }
    state->failures++;
    state->retry_at = run->now + backoff_delay(delays, state->failures, &run->random);
}

void backoff_succeeded(struct run *run, struct backoff_state *state)
{
    if (state->failures > 0) {
        log_info(run->logger, "the %s is back after %s and %u failed %s",
                 service_name(state->service), duration_text(run->now - state->since).text,
                 state->failures, state->failures == 1 ? "try" : "tries");
        state->failures = 0;
        state->retry_at = 0;
    }
}

void backoff_note_job(struct run *run, struct backoff_state *state, const struct job *job)
{
    if (job->outcome == OUTCOME_DONE) {
        backoff_succeeded(run, state);
    } else if (job->outcome == OUTCOME_AGAIN) {
        backoff_failed(run, state, &job->error);
    } else if (job->outcome == OUTCOME_FATAL) {
        run_fail(run, &job->error);
    }
}
