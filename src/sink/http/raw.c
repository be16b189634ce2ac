/* Weir's own envelope: the body as it is, and the rest in headers. */
#include "sink/http/envelope.h"

static bool is_safe(unsigned char c)
{
    return c >= ' ' && c <= '~' && c != '%';
}

static void wrap(struct wrapper *wrapper, const struct delivery *delivery)
{
    const weir_message *message = delivery->messages[0];
    wrapper->call->request.body = message->body;
    wrapper_header(wrapper, "Content-Type", bytes_of(wrapper->content_type));
    wrapper_encoded(wrapper, "Idempotency-Key", message->id, is_safe);
    wrapper_encoded(wrapper, "Weir-Message-Id", message->id, is_safe);
    wrapper_number(wrapper, "Weir-Attempt", message->attempt);
    if (message->key.size > 0) {
        wrapper_encoded(wrapper, "Weir-Key", message->key, is_safe);
    }
    if (message->replay) {
        wrapper_header(wrapper, "Weir-Replay", bytes_of("true"));
    }
    for (size_t i = 0; i < message->attributes.count; i++) {
        wrapper_attribute(wrapper, "Weir-Attr-", &message->attributes.items[i], is_safe);
    }
}

const struct envelope_form raw_envelope = {
    .statuses = {.ack = "2xx", .reject = UNUSABLE_STATUSES, .busy = BUSY_STATUSES},
    .wrap = wrap,
};
