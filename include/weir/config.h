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

/* Copies the value. NULL restores the default. After a failure the old value stands. Each header
 * is added to those of other names. */
WEIR_API weir_status weir_config_set(weir_config *config, const char *option, const char *value,
                                     weir_error *error);
/* The same, but every error about the option, now or later, calls it `place`, such as "--rate". */
WEIR_API weir_status weir_config_set_from(weir_config *config, const char *place,
                                          const char *option, const char *value, weir_error *error);

/* The value that was set, secrets and all, or NULL. Only options that add up, such as "header" and
 * "kafka.*", have more than index 0. It is borrowed until the option is set again. */
WEIR_API const char *weir_config_get(const weir_config *config, const char *option, size_t index);

/* Makes a config of each consumer in a YAML file, which the caller frees. A file of more than
 * `capacity` consumers is an error. After a failure *count is 0. */
WEIR_API weir_status weir_config_load(weir_config **configs, size_t capacity, size_t *count,
                                      const char *path, weir_error *error);
/* Sets the options that WEIR_* variables name. Nothing else reads those. */
WEIR_API weir_status weir_config_read_environment(weir_config *config, weir_error *error);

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

/* An option, described for people. It belongs to the library; members are only ever appended. */
typedef struct {
    const char *name;
    const char *group;   /* a heading, which neighbours share */
    const char *value;   /* what it takes, such as "DURATION" or "wait|defer"; NULL for a switch */
    const char *initial; /* its default, in words; NULL if it has none */
    const char *help;
} weir_option;

/* Lists the options, from index 0. NULL past the last. Any thread. */
WEIR_API const weir_option *weir_option_at(size_t index);

#ifdef __cplusplus
}
#endif

#endif
