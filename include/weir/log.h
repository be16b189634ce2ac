/* The library never prints. What it has to say goes to a callback: see weir_config_set_logger. */
#ifndef WEIR_LOG_H
#define WEIR_LOG_H

#include <weir/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { WEIR_LOG_DEBUG = 1, WEIR_LOG_INFO, WEIR_LOG_WARNING, WEIR_LOG_ERROR } weir_log_level;

/* Gets one line of valid UTF-8, with control characters escaped and no line feed. It is called
 * from any of Weir's threads, perhaps from several at once, and should return quickly. */
typedef void weir_logger(weir_log_level level, const char *line, void *user);

/* A logger for a program whose own code must not run on Weir's threads. `user` points at an int,
 * the writing end of a non-blocking pipe. Each line is written whole or, if the pipe is full, not
 * at all: the level as one digit, up to 4,000 bytes of text, and a line feed. */
WEIR_API void weir_log_to_pipe(weir_log_level level, const char *line, void *user);

#ifdef __cplusplus
}
#endif

#endif
