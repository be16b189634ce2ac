#include "sink/http/envelope.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "io/clock.h"

void builder_begin(struct request_builder *builder, struct http_call *call)
{
    builder->call = call;
    builder->refusal = NULL;
}

void builder_header(struct request_builder *builder, const char *name, weir_bytes value)
{
    if (!http_adds_header(builder->settings, name)) {
        http_add_header(&builder->call->request, name, value);
    }
}

void builder_encoded(struct request_builder *builder, const char *name, weir_bytes value,
                     bool (*keep)(unsigned char))
{
    size_t plain = 0;
    while (plain < value.size && keep((unsigned char)value.data[plain])) {
        plain++;
    }
    if (plain == value.size && bytes_trim(value).size == value.size) {
        builder_header(builder, name, value);
        return;
    }
    struct buffer *out = &builder->value;
    buffer_clear(out);
    text_encode_header(out, value, keep);
    builder->call->request.headers.failed |= out->failed;
    builder_header(builder, name, buffer_bytes(out));
}

void builder_number(struct request_builder *builder, const char *name, uint32_t number)
{
    char digits[12];
    snprintf(digits, sizeof digits, "%u", number);
    builder_header(builder, name, bytes_of(digits));
}

static bool is_safe_in_name(unsigned char c)
{
    return c != '%' && http_is_token(c);
}

void builder_attribute(struct request_builder *builder, const char *prefix,
                       const struct attribute *attribute, bool (*keep)(unsigned char))
{
    buffer_clear(&builder->name);
    buffer_add_text(&builder->name, prefix);
    text_percent_encode(&builder->name, attribute->name, is_safe_in_name);
    builder->call->request.headers.failed |= builder->name.failed;
    builder_encoded(builder, buffer_bytes(&builder->name).data, attribute->value, keep);
}

void builder_json_body(struct request_builder *builder)
{
    const char *type = http_settings(builder->settings)->content_type;
    builder_header(builder, "Content-Type", bytes_of(type ? type : "application/json"));
    builder->call->request.body = buffer_bytes(&builder->call->scratch);
}

void builder_free(struct request_builder *builder)
{
    buffer_free(&builder->name);
    buffer_free(&builder->value);
    json_parser_free(&builder->items.parser);
}

struct batch_id batch_id_of(const struct delivery *delivery)
{
    uint64_t halves[] = {0, UINT32_MAX};
    for (uint32_t i = 0; i < delivery->count; i++) {
        const weir_message *message = delivery->messages[i];
        halves[0] = bytes_hash(message->id, halves[0] + message->ordinal);
        halves[1] = bytes_hash(message->id, halves[1] + message->ordinal);
    }
    struct batch_id id;
    snprintf(id.text, sizeof id.text, "batch_%016" PRIx64 "%016" PRIx64, halves[0], halves[1]);
    return id;
}

struct stamp stamp_of(int64_t millis, bool with_millis)
{
    static const int64_t year_10000 = 253402300800000;
    millis = MIN(MAX(millis, 0), year_10000 - 1);
    time_t seconds = (time_t)(millis / 1000);
    struct tm parts;
    struct stamp stamp;
    size_t size = strftime(stamp.text, sizeof stamp.text, "%FT%TZ", gmtime_r(&seconds, &parts));
    if (with_millis) {
        snprintf(stamp.text + size - 1, sizeof stamp.text - size, ".%03dZ", (int)(millis % 1000));
    }
    return stamp;
}

int64_t message_sent_at(const weir_message *message)
{
    return message->sent_at > 0 ? message->sent_at : clock_wall_millis();
}

int64_t message_time(const weir_message *message, const char *name)
{
    weir_bytes text = attributes_find(&message->system, name);
    return text.size > 0 ? strtoll(text.data, NULL, 10) : clock_wall_millis();
}
