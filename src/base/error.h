/* Filling in a weir_error. Each function takes a NULL error, and returns the status. */
#ifndef WEIR_BASE_ERROR_H
#define WEIR_BASE_ERROR_H

#include "base/macros.h"

/* The result is one line of valid UTF-8, whatever the arguments hold. They may point into the
 * error itself, which is how a caller adds a prefix. */
void error_format(weir_error *error, weir_status status, const char *format, ...) PRINTF_LIKE(3, 4);

/* A macro, so that static analysis sees what it returns. Evaluates `status` twice. */
#define error_set(error, status, ...)                                                              \
    (error_format(error, status, __VA_ARGS__), (weir_status)(status))

static inline weir_status error_no_memory(weir_error *error)
{
    return error_set(error, WEIR_NO_MEMORY, "out of memory");
}

static inline weir_status error_copy(weir_error *error, const weir_error *from)
{
    if (error) {
        *error = *from;
    }
    return from->status;
}

/* Appends the system's words for the errno value `code`, and picks the status from it. */
weir_status error_system(weir_error *error, int code, const char *format, ...) PRINTF_LIKE(3, 4);

#endif
