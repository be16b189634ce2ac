/* Growing text. A zeroed buffer is empty. Running out of memory sticks in `failed` and turns
 * later appends into nothing, so a writer checks once, at the end. */
#ifndef WEIR_BASE_BUFFER_H
#define WEIR_BASE_BUFFER_H

#include <stdarg.h>

#include "base/bytes.h"

struct buffer {
    char *data; /* NULL until the first append, and NUL-terminated from then on */
    size_t size;
    size_t capacity;
    bool failed;
};

/* Room for `size` more bytes and a NUL, or NULL. buffer_advance counts what was written there. */
char *buffer_reserve(struct buffer *buffer, size_t size);
void buffer_advance(struct buffer *buffer, size_t size);

void buffer_add(struct buffer *buffer, weir_bytes bytes);
void buffer_add_text(struct buffer *buffer, const char *text);
void buffer_add_char(struct buffer *buffer, char c);
void buffer_format(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
void buffer_format_list(struct buffer *buffer, const char *format, va_list given) PRINTF_LIKE(2, 0);

/* Removes the first `size` bytes. */
void buffer_consume(struct buffer *buffer, size_t size);
/* Empties it and forgets a failure, but keeps the memory. */
void buffer_clear(struct buffer *buffer);
void buffer_free(struct buffer *buffer);

static inline weir_bytes buffer_bytes(const struct buffer *buffer)
{
    return (weir_bytes){buffer->data ? buffer->data : "", buffer->size};
}

#endif
