/* The log, on standard error. Any thread. `consumer` may be NULL, and must outlive the last flush.
 */
#ifndef WEIR_CLI_LOG_H
#define WEIR_CLI_LOG_H

#include "arguments.h"
#include "record.h"
#include "text.h"

/* Before any thread starts. Takes NULL. */
void log_configure(const weir_config *config);
bool log_is_json(void);

/* A weir_logger whose user is the consumer. A warning or an error that repeats, or is like several
 * before it, is only counted. */
void log_from_library(weir_log_level level, const char *line, void *consumer);
/* Tells the counts that are a minute old, or all. */
void log_flush(bool all);

/* The program's own lines. */
void log_say(weir_log_level level, const char *consumer, const char *format, ...) PRINTF_LIKE(3, 4);
/* Written whatever the level. Takes over `facts`, which a JSON log shows beside the text. */
void log_result(const char *consumer, const char *text, json_object *facts);

/* Each logs the error, and says what to exit with. The first is for what the options alone show. */
enum exit_status log_wrong_options(const char *consumer, const weir_error *error);
enum exit_status log_failure(const char *consumer, const weir_error *error);

#endif
