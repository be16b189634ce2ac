#include "port/message_json.h"

#include "base/text.h"

void attributes_write_json(struct buffer *out, const struct attributes *attributes,
                           attribute_writer *write)
{
    buffer_add_char(out, '{');
    for (size_t i = 0; i < attributes->count; i++) {
        if (i > 0) {
            buffer_add_char(out, ',');
        }
        write(out, &attributes->items[i]);
    }
    buffer_add_char(out, '}');
}

bool attribute_is_text(const struct attribute *attribute)
{
    return !attribute->binary && text_is_utf8(attribute->value);
}

void attribute_write_string(struct buffer *out, const struct attribute *attribute)
{
    json_write_string(out, attribute->name);
    buffer_add_char(out, ':');
    if (attribute_is_text(attribute)) {
        json_write_string(out, attribute->value);
    } else {
        json_write_base64(out, attribute->value);
    }
}
