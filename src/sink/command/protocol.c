#include "sink/command/protocol.h"

#include "base/json.h"
#include "base/text.h"
#include "base/units.h"

/* Bytes that are not text get a name that says so. */
static void write_member(struct buffer *out, weir_bytes name, weir_bytes value)
{
    json_write_string(out, name);
    if (text_is_utf8(value)) {
        buffer_add_char(out, ':');
        json_write_string(out, value);
    } else if (!out->failed) {
        out->size--; /* the name's closing quote */
        buffer_add_text(out, "_base64\":\"");
        text_base64_encode(out, value);
        buffer_add_char(out, '"');
    }
}

void protocol_write_request(struct buffer *out, const weir_message *message)
{
    buffer_add_char(out, '{');
    write_member(out, bytes_of("id"), message->id);
    buffer_add_char(out, ',');
    write_member(out, bytes_of("key"), message->key);
    buffer_format(out, ",\"attempt\":%u,%s\"attributes\":{", (unsigned)message->attempt,
                  message->replay ? "\"replay\":true," : "");
    for (size_t i = 0; i < message->attributes.count; i++) {
        const struct attribute *attribute = &message->attributes.items[i];
        buffer_add_text(out, i > 0 ? "," : "");
        write_member(out, attribute->name, attribute->value);
    }
    buffer_add_text(out, "},");
    write_member(out, bytes_of("body"), message->body);
    buffer_add_text(out, "}\n");
}

/* A bare number is seconds, as in Retry-After. One that cannot be read leaves the back-off. */
static void read_delay(weir_bytes text, weir_message *message)
{
    weir_duration delay;
    weir_bytes rest = text;
    double seconds;
    if (number_take(&rest, &seconds) && rest.size == 0 && seconds < 1e9) {
        weir_message_set_delay(message, (weir_duration)(seconds * 1e9));
    } else if (duration_parse(text, &delay, NULL) == WEIR_OK) {
        weir_message_set_delay(message, delay);
    }
}

bool protocol_read_answer(weir_bytes line, weir_message *message)
{
    line = bytes_trim(text_without_bom(line));
    weir_bytes word = {line.data, 0};
    while (word.size < line.size && !strchr(" \t:", line.data[word.size])) {
        word.size++;
    }
    size_t taken = MIN(word.size + 1, line.size);
    weir_bytes rest = bytes_trim((weir_bytes){line.data + taken, line.size - taken});
    if (bytes_is_word(word, "ack") && (rest.size == 0 || bytes_equal(rest, message->id))) {
        message->verdict = WEIR_ACK;
    } else if (bytes_is_word(word, "busy")) {
        message->verdict = WEIR_BUSY;
        read_delay(rest, message);
    } else if (bytes_is_word(word, "reject") || bytes_is_word(word, "retry")) {
        message->verdict = bytes_is_word(word, "reject") ? WEIR_REJECT : WEIR_RETRY;
        rest = rest.size > 0 ? rest : bytes_of("the worker gave no reason");
        message_set_reason(message, "%.*s", (int)rest.size, rest.data);
    } else {
        message->verdict = WEIR_RETRY;
        message_set_reason(message,
                           "the worker wrote \"%.*s\", not ack, retry, reject or busy for this "
                           "message: other output belongs on standard error",
                           BYTES_ARG(line));
        return false;
    }
    return true;
}
