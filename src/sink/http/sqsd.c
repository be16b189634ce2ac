/* What Elastic Beanstalk's daemon sends to a worker. */
#include "sink/http/envelope.h"

/* Such a worker decodes nothing, so only what could break the request is encoded. */
static bool is_safe(unsigned char c)
{
    return c >= ' ' && c != 0x7F;
}

static void add_time(struct request_builder *builder, const char *name, int64_t millis)
{
    builder_header(builder, name, bytes_of(stamp_of(millis, false).text));
}

static void wrap(struct request_builder *builder, const struct delivery *delivery)
{
    const weir_message *message = delivery->messages[0];
    weir_bytes queue = attributes_find(&message->system, "QueueName");
    weir_bytes sender = attributes_find(&message->system, "SenderId");
    builder->call->request.body = message->body;
    builder_header(builder, "Content-Type", bytes_of(builder->content_type));
    builder_header(builder, "User-Agent", bytes_of("aws-sqsd/1.1 weir/" WEIR_VERSION_TEXT));
    builder_encoded(builder, "X-Aws-Sqsd-Msgid", message->id, is_safe);
    builder_encoded(builder, "X-Aws-Sqsd-Queue",
                    queue.data ? queue : bytes_of(builder->settings->name), is_safe);
    add_time(builder, "X-Aws-Sqsd-Sent-At", message_sent_at(message));
    add_time(builder, "X-Aws-Sqsd-First-Received-At",
             message_time(message, "ApproximateFirstReceiveTimestamp"));
    builder_number(builder, "X-Aws-Sqsd-Receive-Count", message->attempt);
    if (sender.size > 0) {
        builder_encoded(builder, "X-Aws-Sqsd-Sender-Id", sender, is_safe);
    }
    for (size_t i = 0; i < message->attributes.count; i++) {
        const struct attribute *attribute = &message->attributes.items[i];
        if (!attribute->binary && !after_prefix(attribute->name.data, "beanstalk.sqsd")) {
            builder_attribute(builder, "X-Aws-Sqsd-Attr-", attribute, is_safe);
        }
    }
}

const struct envelope_form sqsd_envelope = {
    .statuses = {.ack = "200", .busy = BUSY_STATUSES},
    .wrap = wrap,
};
