/* A settlement is one Acknowledge or ModifyAckDeadline after another: each request has one deadline
 * for all its ids, and a limit of size. */
#include <stdlib.h>

#include "base/error.h"
#include "source/pubsub/pubsub.h"

#define MAX_REQUEST 500000 /* the service takes 512 KiB, the subscription's name included */

struct settling {
    struct google_call call;
    struct subscription *subscription;
    struct settlement *settlement;
    size_t first, end;                  /* of the entries in the open request */
    struct settlement_entry *entries[]; /* by duration */
};

static int by_duration(const void *a, const void *b)
{
    const struct settlement_entry *first = *(struct settlement_entry *const *)a;
    const struct settlement_entry *second = *(struct settlement_entry *const *)b;
    if (first->duration != second->duration) {
        return first->duration < second->duration ? -1 : 1;
    }
    return (first > second) - (first < second);
}

static void finish(struct settling *settling)
{
    struct job *job = &settling->settlement->job;
    google_call_free(&settling->call);
    job_finish(job, OUTCOME_DONE);
}

static void send_next(struct settling *settling)
{
    const struct settlement *settlement = settling->settlement;
    if (settling->first == settlement->count) {
        finish(settling);
        return;
    }
    bool acknowledging = settlement->kind == SETTLE_ACK;
    weir_duration duration = settling->entries[settling->first]->duration;
    struct buffer *body = &settling->call.body;
    buffer_clear(body);
    buffer_add_text(body, "{\"ackIds\":[");
    for (settling->end = settling->first; settling->end < settlement->count; settling->end++) {
        const struct settlement_entry *entry = settling->entries[settling->end];
        if (settling->end > settling->first) {
            if ((!acknowledging && entry->duration != duration) ||
                body->size + entry->message->receipt.size > MAX_REQUEST) {
                break;
            }
            buffer_add_char(body, ',');
        }
        json_write_string(body, entry->message->receipt);
    }
    if (acknowledging) {
        buffer_add_text(body, "]}");
    } else {
        duration = MIN(duration, settling->subscription->source.traits.max_delay);
        buffer_format(body, "],\"ackDeadlineSeconds\":%d}", (int)(duration / WEIR_SECONDS(1)));
    }
    google_send(&settling->call);
}

static void conclude(struct settling *settling, enum outcome outcome)
{
    for (; settling->first < settling->end; settling->first++) {
        settling->entries[settling->first]->outcome = outcome;
    }
}

/* Obeys what an exactly-once subscription says of each id, and moves `first` past those. It says
 * nothing of the rest, which go into the next request. False if it named none. */
static bool obey_results(struct settling *settling, json *details)
{
    size_t first = settling->first;
    for (size_t d = 0; d < json_length(details); d++) {
        json *results = json_member(json_element(details, d), "metadata");
        for (size_t i = settling->first; i < settling->end; i++) {
            struct settlement_entry *entry = settling->entries[i];
            weir_bytes result = json_string(json_member(results, entry->message->receipt.data));
            if (result.data) {
                entry->outcome =
                    after_prefix(result.data, "TRANSIENT_") ? OUTCOME_AGAIN : OUTCOME_FENCED;
                /* Not a swap: a key's ids must keep their order. */
                struct settlement_entry **rest = &settling->entries[settling->first];
                memmove(rest + 1, rest, (i - settling->first) * sizeof *rest);
                settling->entries[settling->first++] = entry;
            }
        }
    }
    return settling->first > first;
}

/* A 200 with a page of HTML in it is a proxy's, and confirms nothing. */
static bool is_confirmation(struct subscription *subscription, weir_bytes body)
{
    json *root;
    return bytes_trim(body).size == 0 ||
           (json_parse(&subscription->parser, body, &root, NULL) == WEIR_OK &&
            json_is_object(root));
}

static void on_reply(struct google_call *call, const struct google_reply *reply)
{
    static const char *const actions[] = {[SETTLE_ACK] = "acknowledge messages of",
                                          [SETTLE_RENEW] = "extend deadlines on",
                                          [SETTLE_NACK] = "hand messages back to"};
    struct settling *settling = CONTAINER_OF(call, struct settling, call);
    struct subscription *subscription = settling->subscription;
    struct settlement *settlement = settling->settlement;
    const char *action = actions[settlement->kind];
    if (reply->result == GOOGLE_OK && is_confirmation(subscription, reply->body)) {
        conclude(settling, OUTCOME_DONE);
    } else if (reply->result == GOOGLE_OK) {
        error_format(&settlement->job.error, WEIR_IO,
                     "cannot %s %s: the reply is not a JSON object", action, subscription->name);
        settling->first = settlement->count;
    } else {
        pubsub_explain(&subscription->service, action, subscription->name, reply,
                       &settlement->job.error);
        if (obey_results(settling, reply->details)) {
            /* The rest are asked about again. */
        } else if (reply->result == GOOGLE_INVALID || reply->result == GOOGLE_NOT_FOUND) {
            conclude(settling, OUTCOME_FENCED);
        } else {
            settling->first = settlement->count;
        }
    }
    send_next(settling);
}

void pubsub_settle(struct source *source, struct settlement *settlement)
{
    struct subscription *subscription = subscription_of(source);
    size_t entry_size = sizeof(struct settlement_entry *);
    struct settling *settling = google_call_new(subscription->service.client,
                                                sizeof *settling + settlement->count * entry_size);
    if (!settling) {
        error_no_memory(&settlement->job.error);
        job_finish(&settlement->job, OUTCOME_DONE);
        return;
    }
    settling->subscription = subscription;
    settling->settlement = settlement;
    for (size_t i = 0; i < settlement->count; i++) {
        settling->entries[i] = &settlement->entries[i];
    }
    struct google_call *call = &settling->call;
    call->url = subscription->acknowledge_url;
    call->timeout = WEIR_SECONDS(10);
    call->done = on_reply;
    if (settlement->kind != SETTLE_ACK) {
        qsort(settling->entries, settlement->count, entry_size, by_duration);
        call->url = subscription->modify_url;
    }
    if (settlement->kind == SETTLE_RENEW) { /* leave time for another try */
        call->timeout = MIN(MAX(source->traits.first_lease / 3, WEIR_SECONDS(3)), call->timeout);
    }
    send_next(settling);
}
