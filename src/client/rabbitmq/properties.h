/* The properties of an AMQP message that are text, and their names as attributes. */
#ifndef WEIR_CLIENT_RABBITMQ_PROPERTIES_H
#define WEIR_CLIENT_RABBITMQ_PROPERTIES_H

#include <amqp.h>
#include <stddef.h>

#define RABBITMQ_PROPERTY(member, FLAG)                                                            \
    {                                                                                              \
#member, AMQP_BASIC_##FLAG##_FLAG, offsetof(amqp_basic_properties_t, member)               \
    }
#define RABBITMQ_PROPERTY_COUNT 7

static const struct rabbitmq_property {
    const char *name;
    amqp_flags_t flag;
    size_t offset;
} rabbitmq_properties[RABBITMQ_PROPERTY_COUNT] = {
    RABBITMQ_PROPERTY(message_id, MESSAGE_ID),
    RABBITMQ_PROPERTY(correlation_id, CORRELATION_ID),
    RABBITMQ_PROPERTY(content_type, CONTENT_TYPE),
    RABBITMQ_PROPERTY(content_encoding, CONTENT_ENCODING),
    RABBITMQ_PROPERTY(reply_to, REPLY_TO),
    RABBITMQ_PROPERTY(type, TYPE),
    RABBITMQ_PROPERTY(app_id, APP_ID),
};

static inline amqp_bytes_t *rabbitmq_property_in(amqp_basic_properties_t *properties,
                                                 const struct rabbitmq_property *property)
{
    return (amqp_bytes_t *)(void *)((char *)properties + property->offset);
}

#endif
