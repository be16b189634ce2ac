/* What can be learnt of a subscription without taking a message. */
#include "base/error.h"
#include "io/clock.h"
#include "source/pubsub/pubsub.h"

#define MAX_TRIES 5
#define RETRY_TIME WEIR_SECONDS(10)
/* On a new GKE pod, the metadata server is not there at once. */
#define METADATA_WAIT WEIR_SECONDS(60)
#define METADATA_PAUSE WEIR_MILLIS(500)
#define TRIES_BEFORE_WARNING 3

struct inspection {
    struct google_call call;
    struct subscription *subscription;
    bool answered;
    struct google_reply reply; /* without its body and details */
    json *answer;
};

static void on_answer(struct google_call *call, const struct google_reply *reply)
{
    struct inspection *inspection = CONTAINER_OF(call, struct inspection, call);
    inspection->answered = true;
    inspection->reply = *reply;
    inspection->reply.body = (weir_bytes){0};
    inspection->reply.details = NULL;
    inspection->answer = NULL;
    if (reply->result == GOOGLE_OK) {
        json_parse(&inspection->subscription->parser, reply->body, &inspection->answer, NULL);
        if (!json_is_object(inspection->answer)) {
            inspection->reply.result = GOOGLE_TRANSIENT;
            error_format(&inspection->reply.error, WEIR_IO, "the reply is not a JSON object");
        }
    }
}

/* When to ask again after that many tries, or NEVER. */
static weir_time next_try(const struct inspection *inspection, int tries, weir_time began)
{
    const struct google_reply *reply = &inspection->reply;
    if (reply->awaits_metadata) {
        weir_duration max_outage = inspection->subscription->settings->max_outage;
        weir_duration wait = max_outage > 0 ? MIN(max_outage, METADATA_WAIT) : METADATA_WAIT;
        weir_time next = clock_now() + METADATA_PAUSE;
        return next - began <= wait ? next : NEVER;
    }
    bool may_pass = (reply->result == GOOGLE_TRANSIENT || reply->result == GOOGLE_DEADLINE) &&
                    reply->fault != HTTP_UNTRUSTED;
    if (!may_pass || tries >= MAX_TRIES) {
        return NEVER;
    }
    weir_time next = clock_now() + (WEIR_MILLIS(100) << tries);
    return next - began <= RETRY_TIME ? next : NEVER;
}

static enum google_result ask(struct inspection *inspection, const struct adapter_context *context,
                              const char *url)
{
    inspection->call.url = url;
    inspection->call.timeout = WEIR_SECONDS(10);
    inspection->call.done = on_answer;
    weir_time began = clock_now();
    for (int tries = 1;; tries++) {
        inspection->answered = false;
        google_send(&inspection->call);
        loop_await(context->loop, &inspection->answered);
        weir_time next = next_try(inspection, tries, began);
        if (next == NEVER) {
            return inspection->reply.result;
        }
        if (inspection->reply.awaits_metadata && tries == TRIES_BEFORE_WARNING) {
            log_warning(context->logger, "%s; waiting for it", inspection->reply.error.message);
        }
        for (weir_time now = clock_now(); now < next; now = clock_now()) {
            loop_turn(context->loop, next - now);
        }
    }
}

static weir_status take_settings(struct subscription *subscription, json *settings,
                                 weir_error *error)
{
    static const char *const elsewhere[] = {"/pushConfig/pushEndpoint", "/bigqueryConfig/table",
                                            "/cloudStorageConfig/bucket"};
    for (size_t i = 0; i < COUNT_OF(elsewhere); i++) {
        if (json_string(json_at_pointer(settings, elsewhere[i])).size > 0) {
            return error_set(
                error, WEIR_INVALID,
                "%s pushes or exports its messages; make a pull subscription to its topic",
                subscription->name);
        }
    }
    if (json_is_true(json_member(settings, "detached"))) {
        return error_set(error, WEIR_INVALID,
                         "%s is detached from its topic; make a new subscription",
                         subscription->name);
    }
    struct source_traits *traits = &subscription->source.traits;
    int64_t deadline = json_integer(json_member(settings, "ackDeadlineSeconds"), 0);
    if (deadline > 0 && deadline <= traits->max_delay / WEIR_SECONDS(1)) {
        traits->first_lease = WEIR_SECONDS(deadline);
    }
    traits->lease = traits->first_lease;
    traits->ordered = json_is_true(json_member(settings, "enableMessageOrdering"));
    traits->redrives =
        json_string(json_at_pointer(settings, "/deadLetterPolicy/deadLetterTopic")).size > 0;
    traits->confirm_lease = json_is_true(json_member(settings, "enableExactlyOnceDelivery"));
    return WEIR_OK;
}

/* Anyone may ask which permissions they have. Where that call itself fails, a run goes on and
 * lets its first pull tell. */
static weir_status check_access(struct inspection *inspection,
                                const struct adapter_context *context, weir_error *error)
{
    struct subscription *subscription = inspection->subscription;
    buffer_add_text(&inspection->call.body, "{\"permissions\":[\"" CONSUME "\"]}");
    enum google_result result = ask(inspection, context, subscription->permissions_url);
    bool refused = result == GOOGLE_NOT_FOUND || (result == GOOGLE_DENIED && context->probing);
    if (result == GOOGLE_OK && json_length(json_member(inspection->answer, "permissions")) == 0) {
        refused = true;
        inspection->reply.result = GOOGLE_DENIED;
        error_format(&inspection->reply.error, WEIR_DENIED, "permission denied");
    }
    return refused ? pubsub_explain(&subscription->service, "pull from", subscription->name,
                                    &inspection->reply, error)
                   : WEIR_OK;
}

weir_status pubsub_inspect(struct subscription *subscription, const struct adapter_context *context,
                           weir_error *error)
{
    struct inspection *inspection =
        google_call_new(subscription->service.client, sizeof *inspection);
    if (!inspection) {
        return error_no_memory(error);
    }
    inspection->subscription = subscription;
    weir_status status = WEIR_OK;
    enum google_result result = ask(inspection, context, subscription->url);
    if (result == GOOGLE_OK) {
        status = take_settings(subscription, inspection->answer, error);
    } else if (result != GOOGLE_DENIED) {
        status = pubsub_explain(&subscription->service, "open", subscription->name,
                                &inspection->reply, error);
    }
    bool lacks_role = result == GOOGLE_DENIED && inspection->reply.denial == GOOGLE_BY_ROLE;
    bool in_doubt = context->probing || result == GOOGLE_DENIED;
    if (status == WEIR_OK && in_doubt &&
        !subscription->service.emulated) { /* an emulator has no roles */
        status = check_access(inspection, context, error);
    }
    if (status == WEIR_OK && lacks_role) {
        log_info(
            context->logger,
            "the settings of %s cannot be read without roles/pubsub.viewer: assuming a deadline "
            "of 10s, ordering keys and exactly-once delivery",
            subscription->name);
    }
    json_parser_clear(&subscription->parser);
    google_call_free(&inspection->call);
    return status;
}
