#include "sink/http/envelope.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "io/clock.h"

void wrapper_begin(struct wrapper *wrapper, struct http_call *call)
{
    wrapper->call = call;
    wrapper->refusal = NULL;
    const struct texts *headers = &wrapper->settings->headers;
    for (size_t i = 0; i < headers->count; i++) {
        weir_bytes value = bytes_of(headers->items[i]);
        buffer_clear(&wrapper->name);
        buffer_add(&wrapper->name, bytes_cut(&value, ':'));
        call->request.headers.failed |= wrapper->name.failed;
        http_add_header(&call->request, buffer_bytes(&wrapper->name).data, bytes_trim(value));
    }
}

void wrapper_header(struct wrapper *wrapper, const char *name, weir_bytes value)
{
    const struct texts *headers = &wrapper->settings->headers;
    for (size_t i = 0; i < headers->count; i++) {
        const char *rest = after_prefix(headers->items[i], name);
        if (rest && *rest == ':') {
            return;
        }
    }
    http_add_header(&wrapper->call->request, name, value);
}

void wrapper_encoded(struct wrapper *wrapper, const char *name, weir_bytes value,
                     bool (*keep)(unsigned char))
{
    size_t plain = 0;
    while (plain < value.size && keep((unsigned char)value.data[plain])) {
        plain++;
    }
    if (plain == value.size && bytes_trim(value).size == value.size) {
        wrapper_header(wrapper, name, value);
        return;
    }
    struct buffer *out = &wrapper->value;
    buffer_clear(out);
    if (value.data[0] == ' ') {
        buffer_add_text(out, "%20");
        value = (weir_bytes){value.data + 1, value.size - 1};
    }
    bool ends_in_space = value.size > 0 && value.data[value.size - 1] == ' ';
    text_percent_encode(out, (weir_bytes){value.data, value.size - ends_in_space}, keep);
    buffer_add_text(out, ends_in_space ? "%20" : "");
    wrapper->call->request.headers.failed |= out->failed;
    wrapper_header(wrapper, name, buffer_bytes(out));
}

void wrapper_number(struct wrapper *wrapper, const char *name, uint32_t number)
{
    char digits[12];
    snprintf(digits, sizeof digits, "%u", number);
    wrapper_header(wrapper, name, bytes_of(digits));
}

static bool is_safe_in_name(unsigned char c)
{
    return c != '%' && http_is_token(c);
}

void wrapper_attribute(struct wrapper *wrapper, const char *prefix,
                       const struct attribute *attribute, bool (*keep)(unsigned char))
{
    buffer_clear(&wrapper->name);
    buffer_add_text(&wrapper->name, prefix);
    text_percent_encode(&wrapper->name, attribute->name, is_safe_in_name);
    wrapper->call->request.headers.failed |= wrapper->name.failed;
    wrapper_encoded(wrapper, buffer_bytes(&wrapper->name).data, attribute->value, keep);
}

void wrapper_json_body(struct wrapper *wrapper)
{
    const char *type = wrapper->settings->content_type;
    wrapper_header(wrapper, "Content-Type", bytes_of(type ? type : "application/json"));
    wrapper->call->request.body = buffer_bytes(&wrapper->call->scratch);
}

void wrapper_free(struct wrapper *wrapper)
{
    buffer_free(&wrapper->name);
    buffer_free(&wrapper->value);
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
