/* From a pull's reply to messages. */
#include <stdlib.h>
#include <time.h>

#include "base/error.h"
#include "base/text.h"
#include "source/pubsub/pubsub.h"

/* From RFC 3339 in UTC; 0 if it is not that. */
static int64_t millis_of(weir_bytes text)
{
    struct tm parts = {0};
    const char *rest = text.data ? strptime(text.data, "%Y-%m-%dT%H:%M:%S", &parts) : NULL;
    if (!rest) {
        return 0;
    }
    int64_t millis = (int64_t)timegm(&parts) * 1000;
    rest += *rest == '.';
    for (int64_t worth = 100; *rest >= '0' && *rest <= '9'; rest++, worth /= 10) {
        millis += worth * (*rest - '0');
    }
    return *rest == 'Z' ? millis : 0;
}

static bool copy(struct arena *arena, weir_bytes from, weir_bytes *to)
{
    *to = from.size > 0 ? arena_copy(arena, from) : bytes_of("");
    return to->data != NULL;
}

static bool take_attributes(struct arena *arena, json *object, struct attributes *attributes)
{
    const char *name;
    json *value;
    size_t count = 0;
    for (void *cursor = NULL; json_next_member(object, &cursor, &name, &value);) {
        count++;
    }
    if (count > 0 &&
        !(attributes->items = arena_take_zeroed(arena, count * sizeof(struct attribute)))) {
        return false;
    }
    for (void *cursor = NULL; json_next_member(object, &cursor, &name, &value);) {
        struct attribute *attribute = &attributes->items[attributes->count++];
        attribute->type = bytes_of("");
        if (!copy(arena, bytes_of(name), &attribute->name) ||
            !copy(arena, json_text(value), &attribute->value)) {
            return false;
        }
    }
    return true;
}

/* What the push envelope repeats. */
static bool take_system(const struct subscription *subscription, struct arena *arena,
                        weir_bytes published, weir_message *message)
{
    struct attribute items[] = {
        {.name = bytes_of("publishTime")},
        {.name = bytes_of("orderingKey"), .value = message->key},
        {.name = bytes_of("subscription"), .value = bytes_of(subscription->name)},
    };
    struct attribute *kept = arena_take(arena, sizeof items);
    if (!kept || !copy(arena, published, &items[0].value)) {
        return false;
    }
    message->system = (struct attributes){memcpy(kept, items, sizeof items), COUNT_OF(items)};
    return true;
}

static bool take_body(struct arena *arena, json *data, weir_message *message)
{
    weir_bytes text = json_text(data);
    if (text.size == 0) {
        message->body = bytes_of("");
        return true;
    }
    weir_status status =
        json_string(data).data ? text_base64_decode(arena, text, &message->body) : WEIR_INVALID;
    if (status == WEIR_INVALID) {
        message->defect = "its data is not base64";
        return copy(arena, text, &message->body);
    }
    return status == WEIR_OK;
}

static weir_status take_message(const struct subscription *subscription, json *received,
                                struct parcel *parcel, weir_error *error)
{
    json *inner = json_member(received, "message");
    weir_bytes receipt = json_string(json_member(received, "ackId"));
    weir_bytes id = json_string(json_member(inner, "messageId"));
    weir_bytes published = json_string(json_member(inner, "publishTime"));
    if (receipt.size == 0) {
        return error_set(error, WEIR_INVALID, "a message has no ackId");
    }
    struct arena *arena = &parcel->arena;
    weir_message *message = parcel_add(parcel);
    if (!message || !copy(arena, receipt, &message->receipt) ||
        !copy(arena, id.size > 0 ? id : receipt, &message->id) ||
        !copy(arena, json_string(json_member(inner, "orderingKey")), &message->key) ||
        !take_body(arena, json_member(inner, "data"), message) ||
        !take_attributes(arena, json_member(inner, "attributes"), &message->attributes) ||
        (subscription->settings->envelope == ENVELOPE_PUBSUB &&
         !take_system(subscription, arena, published, message))) {
        return error_no_memory(error);
    }
    if (id.size == 0) {
        message->defect = "it came without a messageId";
    }
    int64_t attempt = json_integer(json_member(received, "deliveryAttempt"), 0);
    message->receive_count = (uint32_t)MIN(MAX(attempt, 0), INT32_MAX);
    message->sent_at = millis_of(published);
    return WEIR_OK;
}

weir_status pubsub_decode(struct subscription *subscription, weir_bytes reply, struct fetch *fetch,
                          weir_error *error)
{
    json *root;
    weir_status status = json_parse(&subscription->parser, reply, &root, error);
    json *list = json_member(root, "receivedMessages");
    if (status == WEIR_OK && (!json_is_object(root) || (list && !json_is_array(list)))) {
        status = error_set(error, WEIR_INVALID, "it is not a list of messages");
    }
    if (status == WEIR_OK && json_length(list) > fetch->most) {
        status = error_set(error, WEIR_INVALID, "it holds more messages than were asked for");
    }
    for (size_t i = 0; status == WEIR_OK && i < json_length(list); i++) {
        status = take_message(subscription, json_element(list, i), &fetch->parcel, error);
    }
    json_parser_clear(&subscription->parser);
    return status;
}
