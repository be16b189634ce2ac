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

#ifdef __cplusplus
}
#endif

#endif
