/* What Elastic Beanstalk's daemon sends to a worker. */
#include "sink/http/envelope.h"

/* Such a worker decodes nothing, so only what could break the request is encoded. */
static bool is_safe(unsigned char c)
{
    return c >= ' ' && c != 0x7F;
}

static void add_time(struct wrapper *wrapper, const char *name, int64_t millis)
{
    wrapper_header(wrapper, name, bytes_of(stamp_of(millis, false).text));
}

static void wrap(struct wrapper *wrapper, const struct delivery *delivery)
{
    const weir_message *message = delivery->messages[0];
    weir_bytes queue = attributes_find(&message->system, "QueueName");
    weir_bytes sender = attributes_find(&message->system, "SenderId");
    wrapper->call->request.body = message->body;
    wrapper_header(wrapper, "Content-Type", bytes_of(wrapper->content_type));
    wrapper_header(wrapper, "User-Agent", bytes_of("aws-sqsd/1.1 weir/" WEIR_VERSION_TEXT));
    wrapper_encoded(wrapper, "X-Aws-Sqsd-Msgid", message->id, is_safe);
    wrapper_encoded(wrapper, "X-Aws-Sqsd-Queue",
                    queue.data ? queue : bytes_of(wrapper->settings->name), is_safe);
    add_time(wrapper, "X-Aws-Sqsd-Sent-At", message_sent_at(message));
    add_time(wrapper, "X-Aws-Sqsd-First-Received-At",
             message_time(message, "ApproximateFirstReceiveTimestamp"));
    wrapper_number(wrapper, "X-Aws-Sqsd-Receive-Count", message->attempt);
    if (sender.size > 0) {
        wrapper_encoded(wrapper, "X-Aws-Sqsd-Sender-Id", sender, is_safe);
    }
    for (size_t i = 0; i < message->attributes.count; i++) {
        const struct attribute *attribute = &message->attributes.items[i];
        if (!attribute->binary && !after_prefix(attribute->name.data, "beanstalk.sqsd")) {
            wrapper_attribute(wrapper, "X-Aws-Sqsd-Attr-", attribute, is_safe);
        }
    }
}

const struct envelope_form sqsd_envelope = {
    .statuses = {.ack = "200", .busy = BUSY_STATUSES},
    .wrap = wrap,
};
