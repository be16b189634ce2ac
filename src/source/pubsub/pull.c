/* A fetch is one Pull. */
#include "base/error.h"
#include "source/pubsub/pubsub.h"

#define SLOW_GRACE WEIR_SECONDS(60)
#define SLOW_PULL_TIMEOUT WEIR_SECONDS(10)
#define MAX_PULLED_BYTES (2 * MIB) /* a larger reply would save nothing, and cost memory */

struct pull {
    struct google_call call;
    struct subscription *subscription;
    struct fetch *fetch;
    uint32_t asked;
    bool probing;
};

static void finish(struct pull *pull, enum outcome outcome)
{
    struct job *job = &pull->fetch->job;
    google_call_free(&pull->call);
    job->state = NULL;
    job_finish(job, outcome);
}

static enum outcome take_messages(struct pull *pull, weir_bytes reply)
{
    struct subscription *subscription = pull->subscription;
    struct fetch *fetch = pull->fetch;
    weir_error cause;
    if (pubsub_decode(subscription, reply, fetch, &cause) != WEIR_OK) {
        error_format(&fetch->job.error, cause.status == WEIR_NO_MEMORY ? WEIR_NO_MEMORY : WEIR_IO,
                     "cannot read what was pulled from %s: %s", subscription->name, cause.message);
        return OUTCOME_AGAIN;
    }
    if (fetch->batch.count > 0) { /* quick to rise and slow to fall */
        size_t size = reply.size / fetch->batch.count;
        subscription->usual_size = MAX(size, (subscription->usual_size + size) / 2);
    }
    return OUTCOME_DONE;
}

/* A deadline, ours or the service's, ends a pull both when there is nothing to wait for and when
 * the service is slow or failing. A pull that may not wait tells which. */
static void probe(struct pull *pull, weir_duration timeout)
{
    pull->probing = true;
    buffer_clear(&pull->call.body);
    buffer_format(&pull->call.body, "{\"maxMessages\":%u,\"returnImmediately\":true}", pull->asked);
    pull->call.server_timeout = 0;
    pull->call.timeout = timeout;
    google_send(&pull->call);
}

static void on_reply(struct google_call *call, const struct google_reply *reply)
{
    struct pull *pull = CONTAINER_OF(call, struct pull, call);
    struct subscription *subscription = pull->subscription;
    if (reply->result == GOOGLE_OK) {
        finish(pull, take_messages(pull, reply->body));
        return;
    }
    if (reply->result == GOOGLE_DEADLINE && !pull->probing) {
        bool reachable = reply->fault == HTTP_ANSWERED;
        probe(pull, reachable ? MAX(subscription->grace, SLOW_PULL_TIMEOUT) : subscription->grace);
        return;
    }
    /* The same messages will come again, so ask for fewer of them, or allow them longer. */
    if (reply->fault == HTTP_TOO_LARGE) {
        subscription->usual_size = 4 * reply->body.size / pull->asked;
    } else if (reply->fault == HTTP_TIMED_OUT && reply->result != GOOGLE_DEADLINE) {
        subscription->grace = SLOW_GRACE;
    }
    pubsub_explain(&subscription->service, "pull from", subscription->name, reply,
                   &pull->fetch->job.error);
    bool passing = reply->result == GOOGLE_TRANSIENT || reply->result == GOOGLE_DEADLINE;
    finish(pull, passing ? OUTCOME_AGAIN : OUTCOME_FATAL);
}

/* Pull takes no limit of bytes, so the count stands in for one. */
static uint32_t count_for(const struct subscription *subscription, const struct fetch *fetch)
{
    size_t room = MIN(fetch->max_bytes, MAX_PULLED_BYTES);
    size_t fitting =
        subscription->usual_size > 0 ? room / subscription->usual_size : fetch->max_messages;
    return (uint32_t)MAX(MIN(fitting, fetch->max_messages), 1);
}

void pubsub_fetch(struct source *source, struct fetch *fetch)
{
    struct subscription *subscription = subscription_of(source);
    struct pull *pull = google_call_new(subscription->service.client, sizeof *pull);
    if (!pull) {
        error_no_memory(&fetch->job.error);
        job_finish(&fetch->job, OUTCOME_AGAIN);
        return;
    }
    pull->subscription = subscription;
    pull->fetch = fetch;
    pull->asked = count_for(subscription, fetch);
    fetch->job.state = pull;

    /* The service ends the wait, since it may still give messages to a pull that we abandon. With
     * returnImmediately, it could answer empty despite a backlog. */
    struct google_call *call = &pull->call;
    buffer_format(&call->body, "{\"maxMessages\":%u}", pull->asked);
    call->url = subscription->pull_url;
    call->server_timeout = MAX(fetch->wait, WEIR_SECONDS(1));
    call->timeout = time_after(call->server_timeout, subscription->grace);
    call->done = on_reply;
    google_send(call);
}

void pubsub_cancel(struct source *source, struct fetch *fetch)
{
    (void)source;
    if (fetch->job.state) {
        finish(fetch->job.state, OUTCOME_DONE);
    }
}
