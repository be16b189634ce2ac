/* A config as the runtime and the readers of options see it. */
#ifndef WEIR_CONFIG_CONFIG_H
#define WEIR_CONFIG_CONFIG_H

#include <weir/config.h>

#include "config/expand.h"
#include "port/option.h"
#include "port/settings.h"

/* With the table's defaults filled in. What depends on the source is left 0, NULL or *_DEFAULT.
 * All that it points to is borrowed until the config changes. */
const struct settings *config_settings(const weir_config *config);

/* Makes an adapter's own struct, likewise, in the arena. Does nothing if `set` is NULL. */
weir_status config_fill(const weir_config *config, const struct option_set *set,
                        struct arena *arena, const void **filled, weir_error *error);

/* Takes its own references to the gates and the limiter. */
weir_status config_copy(weir_config **copy, const weir_config *config, weir_error *error);

/* Those of all its values, which are borrowed. False without memory. */
bool config_variables(const weir_config *config, struct arena *arena, struct variables *all);

/* A hash of the given options that identify the sink. 0 if there are none. */
uint64_t config_sink_seed(const weir_config *config);

bool config_is_set(const weir_config *config, const char *option);

/* How an error names the option: "weir.yaml:7: rate", "WEIR_RATE", "--rate" or "rate". */
const char *config_place(const weir_config *config, const char *option);

/* weir_config_set_from, for a value in which nothing is expanded. NULL data restores the default.
 */
weir_status config_assign(weir_config *config, const char *place, const char *option,
                          weir_bytes value, weir_error *error);
weir_status config_assign_expanded(weir_config *config, const char *place, const char *option,
                                   const struct expansion *expansion, weir_error *error);

#endif
