/* From what RabbitMQ delivered to a message. */
#include "base/error.h"

#if WEIR_WITH_RABBITMQ

#include <inttypes.h>

#include "base/text.h"
#include "client/rabbitmq/properties.h"
#include "source/rabbitmq/queue.h"

#define ROUTE_ATTRIBUTES 2

static weir_bytes decimal_text(struct arena *arena, amqp_decimal_t decimal)
{
    return arena_format(arena, "%" PRId32 "e-%u", (int32_t)decimal.value, decimal.decimals);
}

/* False for a list, a table or a null, which are no attributes. */
static bool read_value(struct arena *arena, const amqp_field_value_t *field, weir_bytes *text)
{
    int64_t number;
    switch (field->kind) {
    case AMQP_FIELD_KIND_UTF8:
    case AMQP_FIELD_KIND_BYTES:
        *text = arena_copy(arena, from_amqp(field->value.bytes));
        return true;
    case AMQP_FIELD_KIND_BOOLEAN:
        *text = bytes_of(field->value.boolean ? "true" : "false");
        return true;
    case AMQP_FIELD_KIND_F32:
        *text = arena_format(arena, "%.9g", (double)field->value.f32);
        return true;
    case AMQP_FIELD_KIND_F64:
        *text = arena_format(arena, "%.17g", field->value.f64);
        return true;
    case AMQP_FIELD_KIND_DECIMAL:
        *text = decimal_text(arena, field->value.decimal);
        return true;
    case AMQP_FIELD_KIND_I8:
        number = (int64_t)field->value.i8;
        break;
    case AMQP_FIELD_KIND_U8:
        number = field->value.u8;
        break;
    case AMQP_FIELD_KIND_I16:
        number = field->value.i16;
        break;
    case AMQP_FIELD_KIND_U16:
        number = field->value.u16;
        break;
    case AMQP_FIELD_KIND_I32:
        number = field->value.i32;
        break;
    case AMQP_FIELD_KIND_U32:
        number = field->value.u32;
        break;
    case AMQP_FIELD_KIND_I64:
    case AMQP_FIELD_KIND_U64: /* which RabbitMQ also takes for signed */
    case AMQP_FIELD_KIND_TIMESTAMP:
        number = field->value.i64;
        break;
    default:
        return false;
    }
    *text = arena_format(arena, "%" PRId64, number);
    return true;
}

/* Both are in the arena. False if either could not be put there. */
static bool add_attribute(weir_message *message, weir_bytes name, weir_bytes value)
{
    if (!name.data || !value.data) {
        return false;
    }
    message->attributes.items[message->attributes.count++] = (struct attribute){
        .name = name, .value = value, .type = bytes_of(""), .binary = !text_is_utf8(value)};
    return true;
}

static bool add_unless_empty(struct arena *arena, weir_message *message, const char *name,
                             weir_bytes value)
{
    return value.size == 0 || add_attribute(message, bytes_of(name), arena_copy(arena, value));
}

/* A quorum queue says how often it has delivered a message before. That is no attribute, since a
 * sink that passed it on would mislead the next consumer. */
static bool add_headers(struct arena *arena, weir_message *message, amqp_table_t headers)
{
    for (int i = 0; i < headers.num_entries; i++) {
        weir_bytes name = from_amqp(headers.entries[i].key);
        const amqp_field_value_t *field = &headers.entries[i].value;
        weir_bytes value;
        if (bytes_is(name, "x-delivery-count") || bytes_is(name, "x-acquired-count")) {
            int64_t before = field->kind == AMQP_FIELD_KIND_I64 ? field->value.i64 : 0;
            before = MIN(MAX(before, 0), INT32_MAX);
            message->receive_count = MAX(message->receive_count, (uint32_t)before + 1);
        } else if (read_value(arena, field, &value) &&
                   !add_attribute(message, arena_copy(arena, name), value)) {
            return false;
        }
    }
    return true;
}

static bool add_properties(struct arena *arena, weir_message *message,
                           amqp_basic_properties_t *properties)
{
    for (size_t i = 0; i < RABBITMQ_PROPERTY_COUNT; i++) {
        const struct rabbitmq_property *property = &rabbitmq_properties[i];
        if ((properties->_flags & property->flag) &&
            !add_unless_empty(arena, message, property->name,
                              from_amqp(*rabbitmq_property_in(properties, property)))) {
            return false;
        }
    }
    if (properties->_flags & AMQP_BASIC_TIMESTAMP_FLAG) {
        uint64_t time = MIN(properties->timestamp, INT64_MAX);
        /* It should be in seconds, and many senders write milliseconds. */
        message->sent_at = (int64_t)(time < 100000000000 ? time * 1000 : time);
    }
    return true;
}

static weir_bytes take(const char **content, size_t size)
{
    weir_bytes part = {*content, size};
    *content += size;
    return part;
}

static bool read_content(struct rabbitmq_queue *queue, const struct unacked *unacked,
                         struct arena *arena, weir_message *message)
{
    const char *content = unacked->content;
    weir_bytes exchange = take(&content, unacked->exchange_size);
    weir_bytes routing_key = take(&content, unacked->routing_key_size);
    weir_bytes encoded = take(&content, unacked->properties_size);
    message->body = arena_copy(arena, take(&content, unacked->body_size));

    void *decoded;
    recycle_amqp_pool(&queue->pool);
    /* The library has read these bytes once already, so only memory can be lacking. */
    if (amqp_decode_properties(AMQP_BASIC_CLASS, &queue->pool, to_amqp(encoded), &decoded) < 0) {
        return false;
    }
    amqp_basic_properties_t *properties = decoded;
    bool has_headers = properties->_flags & AMQP_BASIC_HEADERS_FLAG;
    amqp_table_t headers = has_headers ? properties->headers : amqp_empty_table;
    size_t room = ROUTE_ATTRIBUTES + (size_t)__builtin_popcount(properties->_flags) +
                  (size_t)headers.num_entries;
    message->attributes.items = arena_take(arena, room * sizeof(struct attribute));
    return message->body.data && message->attributes.items &&
           add_unless_empty(arena, message, "exchange", exchange) &&
           add_unless_empty(arena, message, "routing_key", routing_key) &&
           add_properties(arena, message, properties) && add_headers(arena, message, headers);
}

/* The broker gives it none, and a sender's `message_id` need not be unique. */
static weir_bytes make_id(struct rabbitmq_queue *queue, struct arena *arena)
{
    uint64_t parts[] = {queue->run_id, htobe64(++queue->fetched)};
    char *text = arena_take(arena, 2 * sizeof parts + 1);
    if (text) {
        text_hex(text, (const unsigned char *)parts, sizeof parts);
    }
    return (weir_bytes){text, 2 * sizeof parts};
}

static void count_return(const struct rabbitmq_queue *queue, struct unacked *unacked,
                         weir_message *message)
{
    unacked->digest = bytes_hash(message->body, 0);
    const struct return_count *known = &queue->returns[unacked->digest % RETURN_COUNTS];
    uint32_t before = known->digest == unacked->digest ? known->receives : 1;
    message->receive_count = MAX(message->receive_count, before + 1);
}

bool decode_message(struct rabbitmq_queue *queue, struct unacked *unacked,
                    struct message_batch *batch)
{
    struct arena *arena = &batch->arena;
    weir_message *message = message_batch_add(batch);
    if (!message) {
        return false;
    }
    struct rabbitmq_receipt receipt = {.generation = queue->source.generation, .unacked = unacked};
    message->receipt = arena_copy(arena, (weir_bytes){(const char *)&receipt, sizeof receipt});
    message->id = make_id(queue, arena);
    message->key = bytes_of("");
    message->receive_count = 1;
    if (!message->receipt.data || !message->id.data ||
        !read_content(queue, unacked, arena, message)) {
        return false;
    }
    if (unacked->redelivered) {
        count_return(queue, unacked, message);
    }
    return true;
}

#endif
