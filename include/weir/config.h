/* The options of a consumer or a stream. One thread at a time may use a config. */
#ifndef WEIR_CONFIG_H
#define WEIR_CONFIG_H

#include <weir/gate.h>
#include <weir/limiter.h>
#include <weir/log.h>
#include <weir/message.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weir_config weir_config;

/* NULL without memory. */
WEIR_API weir_config *weir_config_new(void);
WEIR_API void weir_config_free(weir_config *config);

/* Copies the value. NULL restores the default. */
WEIR_API weir_status weir_config_set(weir_config *config, const char *option, const char *value,
                                     weir_error *error);

/* Gates are asked in the order they were added, ahead of the mode's. Takes its own reference. */
WEIR_API weir_status weir_config_add_gate(weir_config *config, weir_gate *gate, weir_error *error);
/* In place of `rate`; consumers that share one take turns. Takes its own reference. */
WEIR_API weir_status weir_config_set_limiter(weir_config *config, weir_limiter *limiter,
                                             weir_error *error);

/* Either one, in place of `sink`. */
WEIR_API weir_status weir_config_set_handler(weir_config *config, weir_handler *handler, void *user,
                                             weir_error *error);
WEIR_API weir_status weir_config_set_batch_handler(weir_config *config, weir_batch_handler *handler,
                                                   void *user, weir_error *error);

/* Gets the lines at `log-level` and above. */
WEIR_API weir_status weir_config_set_logger(weir_config *config, weir_logger *logger, void *user,
                                            weir_error *error);

#ifdef __cplusplus
}
#endif

#endif
