#include "base/error.h"

#if WEIR_WITH_RABBITMQ

#include "client/rabbitmq/properties.h"
#include "sink/publish/rabbitmq_record.h"

/* What a header frame holds besides the properties, and a property or a header besides its text. */
#define FRAME_OVERHEAD 32
#define FIELD_OVERHEAD 6

/* False if it is no property, or too long for one. */
static bool set_property(amqp_basic_properties_t *properties, const struct attribute *attribute)
{
    for (size_t i = 0; i < RABBITMQ_PROPERTY_COUNT; i++) {
        const struct rabbitmq_property *property = &rabbitmq_properties[i];
        if (bytes_is(attribute->name, property->name) &&
            attribute->value.size <= RABBITMQ_MAX_NAME && !attribute->binary) {
            properties->_flags |= property->flag;
            *rabbitmq_property_in(properties, property) = to_amqp(attribute->value);
            return true;
        }
    }
    return false;
}

amqp_basic_properties_t *rabbitmq_make_properties(struct record *record)
{
    struct arena *arena = &record->publication->arena;
    amqp_basic_properties_t *properties = arena_take(arena, sizeof *properties);
    amqp_table_entry_t *headers = arena_take(arena, record->attributes.count * sizeof *headers);
    if (!properties || !headers) {
        return NULL;
    }
    *properties =
        (amqp_basic_properties_t){._flags = AMQP_BASIC_DELIVERY_MODE_FLAG |
                                            AMQP_BASIC_MESSAGE_ID_FLAG | AMQP_BASIC_HEADERS_FLAG,
                                  .delivery_mode = AMQP_DELIVERY_PERSISTENT,
                                  .message_id = to_amqp(record->id),
                                  .headers.entries = headers};
    for (size_t i = 0; i < record->attributes.count; i++) {
        const struct attribute *attribute = &record->attributes.items[i];
        if (!set_property(properties, attribute)) {
            headers[properties->headers.num_entries++] = (amqp_table_entry_t){
                .key = to_amqp(attribute->name),
                .value = {.kind = attribute->binary ? AMQP_FIELD_KIND_BYTES : AMQP_FIELD_KIND_UTF8,
                          .value.bytes = to_amqp(attribute->value)}};
        }
    }
    return properties;
}

size_t rabbitmq_header_size(const struct record *record)
{
    size_t size = FRAME_OVERHEAD + FIELD_OVERHEAD + record->id.size;
    for (size_t i = 0; i < record->attributes.count; i++) {
        const struct attribute *attribute = &record->attributes.items[i];
        size += FIELD_OVERHEAD + attribute->name.size + attribute->value.size;
    }
    return size;
}

weir_bytes rabbitmq_id_in(const amqp_basic_properties_t *properties)
{
    int count = properties->_flags & AMQP_BASIC_HEADERS_FLAG ? properties->headers.num_entries : 0;
    for (int i = 0; i < count; i++) {
        const amqp_table_entry_t *entry = &properties->headers.entries[i];
        bool has_bytes =
            entry->value.kind == AMQP_FIELD_KIND_UTF8 || entry->value.kind == AMQP_FIELD_KIND_BYTES;
        if (has_bytes && bytes_is_word(from_amqp(entry->key), ID_ATTRIBUTE)) {
            return from_amqp(entry->value.value.bytes);
        }
    }
    return bytes_of("");
}

const char *rabbitmq_adapt(struct record *record)
{
    if (record->message->key.size > 0) {
        record_add_attribute(record, KEY_ATTRIBUTE, record->message->key);
    }
    for (size_t i = 0; i < record->attributes.count; i++) {
        if (record->attributes.items[i].name.size > RABBITMQ_MAX_NAME) {
            return "an attribute's name is longer than the 255 bytes that RabbitMQ takes";
        }
    }
    return NULL;
}

#endif
