/* Lines for the user's log callback. Any thread. */
#ifndef WEIR_BASE_LOG_H
#define WEIR_BASE_LOG_H

#include <weir/log.h>

#include "base/macros.h"

struct logger {
    weir_logger *write; /* NULL for silence */
    void *user;
    weir_log_level level;
};

/* Escapes the whole line, so that arguments may hold anything. */
void log_line(const struct logger *logger, weir_log_level level, const char *format, ...)
    PRINTF_LIKE(3, 4);

#define log_debug(logger, ...) log_line(logger, WEIR_LOG_DEBUG, __VA_ARGS__)
#define log_info(logger, ...) log_line(logger, WEIR_LOG_INFO, __VA_ARGS__)
#define log_warning(logger, ...) log_line(logger, WEIR_LOG_WARNING, __VA_ARGS__)
#define log_error(logger, ...) log_line(logger, WEIR_LOG_ERROR, __VA_ARGS__)

#endif
