/* CloudEvents 1.0, in the binary mode of its HTTP binding. */
#include "base/text.h"
#include "sink/http/envelope.h"

#define PREFIX "ce-"

static bool is_safe(unsigned char c)
{
    return c > ' ' && c <= '~' && c != '"' && c != '%';
}

static bool is_safe_in_path(unsigned char c)
{
    return c == '/' || c == ':' || text_is_unreserved(c);
}

static bool is_reserved(const char *name)
{
    static const char *const reserved[] = {"",
                                           "id",
                                           "source",
                                           "specversion",
                                           "type",
                                           "time",
                                           "subject",
                                           "dataschema",
                                           "data",
                                           "database64",
                                           "partitionkey",
                                           "datacontenttype",
                                           "schemaurl",
                                           "datacontentencoding"};
    for (size_t i = 0; i < COUNT_OF(reserved); i++) {
        if (strcmp(name, reserved[i]) == 0) {
            return true;
        }
    }
    return false;
}

static void write_name(struct buffer *out, const char *prefix, weir_bytes name)
{
    buffer_clear(out);
    buffer_add_text(out, prefix);
    for (size_t i = 0; i < name.size; i++) {
        char c = name.data[i];
        if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9')) {
            buffer_add_char(out, c);
        } else if (c >= 'A' && c <= 'Z') {
            buffer_add_char(out, (char)(c - 'A' + 'a'));
        }
    }
}

/* An extension's name has only lower-case letters and digits. One that the specification has taken
 * gets a prefix, and one that another attribute has taken gets its place in the message. */
static void add_extension(struct wrapper *wrapper, const struct attribute *attribute, size_t place)
{
    struct buffer *name = &wrapper->name;
    struct http_request *request = &wrapper->call->request;
    write_name(name, PREFIX, attribute->name);
    if (!name->failed && is_reserved(name->data + strlen(PREFIX))) {
        write_name(name, PREFIX "attr", attribute->name);
    }
    while (!name->failed && http_has_header(request, name->data)) {
        buffer_format(name, "%zu", place);
    }
    struct buffer encoded = {0};
    if (attribute->binary) {
        text_base64_encode(&encoded, attribute->value);
    }
    request->headers.failed |= name->failed || encoded.failed;
    wrapper_encoded(wrapper, buffer_bytes(name).data,
                    attribute->binary ? buffer_bytes(&encoded) : attribute->value, is_safe);
    buffer_free(&encoded);
}

static void wrap(struct wrapper *wrapper, const struct delivery *delivery)
{
    const weir_message *message = delivery->messages[0];
    struct buffer *source = &wrapper->call->scratch;
    buffer_add_text(source, "weir:");
    text_percent_encode(source, bytes_of(wrapper->source_name), is_safe_in_path);

    wrapper->call->request.body = message->body;
    wrapper_header(wrapper, "Content-Type", bytes_of(wrapper->content_type));
    wrapper_header(wrapper, "ce-specversion", bytes_of("1.0"));
    wrapper_header(wrapper, "ce-type", bytes_of("weir.message"));
    wrapper_encoded(wrapper, "ce-source", buffer_bytes(source), is_safe);
    wrapper_encoded(wrapper, "ce-id", message->id, is_safe);
    if (message->sent_at > 0) {
        wrapper_header(wrapper, "ce-time", bytes_of(stamp_of(message->sent_at, true).text));
    }
    if (message->key.size > 0) {
        wrapper_encoded(wrapper, "ce-partitionkey", message->key, is_safe);
    }
    for (size_t i = 0; i < message->attributes.count; i++) {
        add_extension(wrapper, &message->attributes.items[i], i + 1);
    }
}

const struct envelope_form cloudevents_envelope = {
    .statuses = {.ack = "200-202,204", .reject = UNUSABLE_STATUSES, .busy = BUSY_STATUSES},
    .gone_is_final = true,
    .wrap = wrap,
};
