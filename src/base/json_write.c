/* Writing JSON, which needs no library. */
#include "base/json.h"
#include "base/text.h"

void json_write_escaped(struct buffer *out, weir_bytes text)
{
    size_t plain = 0; /* where the run that needs no escape began */
    for (size_t at = 0; at < text.size;) {
        unsigned char c = (unsigned char)text.data[at];
        size_t size = c < 0x80 ? 1 : text_character_size(text, at);
        if (size > 0 && c >= 0x20 && c != '"' && c != '\\') {
            at += size;
            continue;
        }
        buffer_add(out, (weir_bytes){text.data + plain, at - plain});
        if (c == '"' || c == '\\') {
            buffer_add(out, (weir_bytes){(char[]){'\\', (char)c}, 2});
        } else if (c == '\n') {
            buffer_add_text(out, "\\n");
        } else {
            buffer_format(out, "\\u%04x", size > 0 ? c : 0xFFFDU);
        }
        plain = ++at;
    }
    if (plain < text.size) {
        buffer_add(out, (weir_bytes){text.data + plain, text.size - plain});
    }
}

void json_write_string(struct buffer *out, weir_bytes text)
{
    buffer_add_char(out, '"');
    json_write_escaped(out, text);
    buffer_add_char(out, '"');
}

void json_write_base64(struct buffer *out, weir_bytes bytes)
{
    buffer_add_char(out, '"');
    text_base64_encode(out, bytes);
    buffer_add_char(out, '"');
}

void json_write_member(struct buffer *out, const char *name, weir_bytes text)
{
    buffer_format(out, ",\"%s\":", name);
    json_write_string(out, text);
}

/* Without %f, whose decimal point is the locale's. */
void json_write_seconds(struct buffer *out, const char *name, weir_duration duration)
{
    long long millis = MAX(duration, 0) / WEIR_MILLIS(1);
    buffer_format(out, ",\"%s\":%lld.%03lld", name, millis / 1000, millis % 1000);
}
