#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

void log_line(const struct logger *logger, weir_log_level level, const char *format, ...)
{
    if (!logger->write || level < logger->level) {
        return;
    }
    char raw[2 * KIB];
    char line[2 * KIB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_printable(line, sizeof line, bytes_trim(bytes_of(raw)));
    logger->write(level, line, logger->user);
}
