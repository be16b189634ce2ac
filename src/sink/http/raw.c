/* Weir's own envelope: the body as it is, and the rest in headers. */
#include "base/text.h"
#include "sink/http/envelope.h"

static void wrap(struct request_builder *builder, const struct delivery *delivery)
{
    const weir_message *message = delivery->messages[0];
    builder->call->request.body = message->body;
    if (!builder->call->request.bodiless) {
        builder_header(builder, "Content-Type", bytes_of(builder->content_type));
    }
    builder_encoded(builder, "Idempotency-Key", message->id, text_is_plain_in_header);
    builder_encoded(builder, "Weir-Message-Id", message->id, text_is_plain_in_header);
    builder_number(builder, "Weir-Attempt", message->attempt);
    if (message->key.size > 0) {
        builder_encoded(builder, "Weir-Key", message->key, text_is_plain_in_header);
    }
    if (message->replay) {
        builder_header(builder, "Weir-Replay", bytes_of("true"));
    }
    for (size_t i = 0; i < message->attributes.count; i++) {
        builder_attribute(builder, "Weir-Attr-", &message->attributes.items[i],
                          text_is_plain_in_header);
    }
}

const struct envelope_form raw_envelope = {
    .statuses = {.ack = "2xx", .reject = UNUSABLE_STATUSES, .busy = BUSY_STATUSES},
    .wrap = wrap,
};
