/* Weir's own envelope: the body as it is, and the rest in headers. */
#include "sink/http/envelope.h"

static bool is_safe(unsigned char c)
{
    return c >= ' ' && c <= '~' && c != '%';
}

static void wrap(struct request_builder *builder, const struct delivery *delivery)
{
    const weir_message *message = delivery->messages[0];
    builder->call->request.body = message->body;
    builder_header(builder, "Content-Type", bytes_of(builder->content_type));
    builder_encoded(builder, "Idempotency-Key", message->id, is_safe);
    builder_encoded(builder, "Weir-Message-Id", message->id, is_safe);
    builder_number(builder, "Weir-Attempt", message->attempt);
    if (message->key.size > 0) {
        builder_encoded(builder, "Weir-Key", message->key, is_safe);
    }
    if (message->replay) {
        builder_header(builder, "Weir-Replay", bytes_of("true"));
    }
    for (size_t i = 0; i < message->attributes.count; i++) {
        builder_attribute(builder, "Weir-Attr-", &message->attributes.items[i], is_safe);
    }
}

const struct envelope_form raw_envelope = {
    .statuses = {.ack = "2xx", .reject = UNUSABLE_STATUSES, .busy = BUSY_STATUSES},
    .wrap = wrap,
};
