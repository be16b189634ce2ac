#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

void error_format(weir_error *error, weir_status status, const char *format, ...)
{
    if (!error) {
        return;
    }
    char raw[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    error->status = status;
    text_printable(error->message, sizeof error->message, bytes_trim(bytes_of(raw)));
}

static weir_status status_of(int code)
{
    switch (code) {
    case ENOMEM:
        return WEIR_NO_MEMORY;
    case ENOENT:
        return WEIR_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS:
        return WEIR_DENIED;
    default:
        return WEIR_IO;
    }
}

weir_status error_system(weir_error *error, int code, const char *format, ...)
{
    char what[400];
    char words[100];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    return error_set(error, status_of(code), "%s: %s", what, strerror_r(code, words, sizeof words));
}
