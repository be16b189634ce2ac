#include "port/message.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/units.h"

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

void weir_message_set_down(weir_message *message)
{
    message->down = true;
}

void message_clear_result(weir_message *message)
{
    free((char *)message->result.data);
    message->result = (weir_bytes){0};
    message->result_fault = 0;
}

void message_result_is_too_large(weir_message *message)
{
    message_clear_result(message);
    if (message->max_result_size > 0) {
        message->result_fault = WEIR_REJECT;
    }
}

void weir_message_set_result(weir_message *message, const void *data, size_t size)
{
    if (size > message->max_result_size) {
        message_result_is_too_large(message);
        return;
    }
    message_clear_result(message);
    if (!data || message->max_result_size == 0) {
        return;
    }
    char *copy = malloc(size + 1);
    if (!copy) {
        message->result_fault = WEIR_BUSY;
        return;
    }
    memcpy(copy, data, size);
    copy[size] = '\0';
    message->result = (weir_bytes){copy, size};
}

void message_check_result(weir_message *message)
{
    if (message->verdict != WEIR_ACK || message->result_fault == 0) {
        return;
    }
    message->verdict = message->result_fault;
    if (message->verdict == WEIR_REJECT) {
        message_set_reason(message, "its result is larger than %s: raise max-message-size",
                           size_text(message->max_result_size).text);
    } else {
        weir_message_set_reason(message, "there is no memory for its result");
    }
}
