#include "base/buffer.h"

#include <stdio.h>
#include <stdlib.h>

char *buffer_reserve(struct buffer *buffer, size_t size)
{
    if (buffer->failed || size > SIZE_MAX / 4 - buffer->size) {
        buffer->failed = true;
        return NULL;
    }
    size_t needed = buffer->size + size + 1;
    if (!buffer->data || needed > buffer->capacity) {
        size_t capacity = MAX(needed, buffer->capacity * 2 + 128);
        char *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        data[buffer->size] = '\0';
        buffer->data = data;
        buffer->capacity = capacity;
    }
    return buffer->data + buffer->size;
}

void buffer_advance(struct buffer *buffer, size_t size)
{
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void buffer_add(struct buffer *buffer, weir_bytes bytes)
{
    char *room = buffer_reserve(buffer, bytes.size);
    if (room && bytes.size > 0) {
        memcpy(room, bytes.data, bytes.size);
        buffer_advance(buffer, bytes.size);
    }
}

void buffer_add_text(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, bytes_of(text));
}

void buffer_add_char(struct buffer *buffer, char c)
{
    buffer_add(buffer, (weir_bytes){&c, 1});
}

void buffer_format(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_format_list(buffer, format, arguments);
    va_end(arguments);
}

void buffer_format_list(struct buffer *buffer, const char *format, va_list given)
{
    for (size_t guess = 64; buffer_reserve(buffer, guess);) {
        size_t room = buffer->capacity - buffer->size;
        va_list arguments;
        va_copy(arguments, given);
        int size = vsnprintf(buffer->data + buffer->size, room, format, arguments);
        va_end(arguments);
        if (size >= 0 && (size_t)size < room) {
            buffer_advance(buffer, (size_t)size);
            return;
        }
        buffer->data[buffer->size] = '\0';
        buffer->failed = size < 0;
        guess = (size_t)size;
    }
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    if (size > 0) {
        buffer->size -= size;
        memmove(buffer->data, buffer->data + size, buffer->size + 1);
    }
}

void buffer_clear(struct buffer *buffer)
{
    buffer_consume(buffer, buffer->size);
    buffer->failed = false;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}
