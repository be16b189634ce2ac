/* The request for a delivery. */
#include "sink/http/state.h"

#define MAX_HEADER_BYTES (512 * KIB)

/* Rejects the delivery, if a message in it cannot be sent, and names that message. */
static bool refuse(const struct http_sink *http, struct delivery *delivery)
{
    for (uint32_t i = 0; i < delivery->count; i++) {
        weir_message *message = delivery->messages[i];
        const char *reason = http->form->refuse ? http->form->refuse(message) : NULL;
        if (message->attributes.count > MAX_ATTRIBUTES) {
            reason = "it has more than 1,000 attributes, which is the most that is sent by HTTP";
        }
        if (reason) {
            delivery_judge(delivery, WEIR_REJECT, reason);
            delivery->failed_message = message;
            return true;
        }
    }
    return false;
}

struct http_call *request_make(struct http_sink *http, struct delivery *delivery)
{
    if (refuse(http, delivery)) {
        return NULL;
    }
    struct http_call *call = http_call_new(http->client);
    if (!call) {
        reply_judge_busy(delivery, true, -1, "out of memory");
        return NULL;
    }
    call->request.url = http->settings->sink;
    builder_begin(&http->builder, call);
    http->form->wrap(&http->builder, delivery);
    const char *refusal = http->builder.refusal;
    if (call->request.headers.size > MAX_HEADER_BYTES) {
        refusal = "its key and attributes need more than 512 KiB of headers";
    }
    if (refusal) {
        delivery_judge(delivery, WEIR_REJECT, refusal);
        http_call_discard(call);
        return NULL;
    }
    return call;
}
