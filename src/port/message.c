#include "port/message.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

weir_message *message_batch_add(struct message_batch *batch)
{
    weir_message *message = arena_take_zeroed(&batch->arena, sizeof *message);
    if (message) {
        *(batch->last ? &batch->last->next : &batch->first) = message;
        batch->last = message;
        batch->count++;
    }
    return message;
}

weir_bytes attributes_find(const struct attributes *attributes, const char *name)
{
    for (size_t i = 0; i < attributes->count; i++) {
        if (bytes_is(attributes->items[i].name, name)) {
            return attributes->items[i].value;
        }
    }
    return (weir_bytes){0};
}

void message_set_reason(weir_message *message, const char *format, ...)
{
    char text[MAX_REASON + 1];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    weir_message_set_reason(message, text);
}

static weir_bytes or_empty(weir_bytes bytes)
{
    return bytes.data ? bytes : bytes_of("");
}

weir_bytes weir_message_body(const weir_message *message)
{
    return or_empty(message->body);
}

weir_bytes weir_message_id(const weir_message *message)
{
    return or_empty(message->id);
}

weir_bytes weir_message_key(const weir_message *message)
{
    return or_empty(message->key);
}

weir_bytes weir_message_attribute(const weir_message *message, const char *name)
{
    return attributes_find(&message->attributes, name);
}

bool weir_message_attribute_at(const weir_message *message, size_t index, weir_bytes *name,
                               weir_bytes *value)
{
    if (index >= message->attributes.count) {
        return false;
    }
    *name = message->attributes.items[index].name;
    *value = or_empty(message->attributes.items[index].value);
    return true;
}

uint32_t weir_message_attempt(const weir_message *message)
{
    return message->attempt;
}

bool weir_message_replay(const weir_message *message)
{
    return message->replay;
}

bool weir_message_cancelled(const weir_message *message)
{
    return atomic_load_explicit(&message->cancelled, memory_order_relaxed);
}

/* Without memory the verdict goes on with no reason, which loses no message. */
void weir_message_set_reason(weir_message *message, const char *text)
{
    char line[MAX_REASON + 1];
    text_printable(line, sizeof line, bytes_trim(bytes_of(text)));
    free(message->reason);
    message->reason = *line ? strdup(line) : NULL;
}

void weir_message_set_delay(weir_message *message, weir_duration delay)
{
    message->delay = MAX(delay, 0);
}
