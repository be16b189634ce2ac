/* The table of options, and how one is found by name and parsed into the settings. */
#ifndef WEIR_CONFIG_OPTION_H
#define WEIR_CONFIG_OPTION_H

#include "port/option.h"
#include "port/settings.h"

/* Every option, the adapters' too, in the order of the manual. NULL past the last. */
const struct option *option_at(size_t index);

static inline bool option_repeats(const struct option *option)
{
    return option->type == TYPE_LIST || option->type == TYPE_HEADER ||
           option->type == TYPE_PROPERTY;
}

/* Names are the same whatever their letter case, hyphens and underscores. */
bool option_names_match(weir_bytes a, weir_bytes b);
/* NULL if there is none. */
const struct option *option_find(const char *name);
/* What follows the prefix in a name such as "kafka.client.id". NULL for any other name. */
const char *option_property(const char *name);

/* The option that was most likely meant, or NULL; and how many typing errors away it is. */
const struct option *option_nearest(const char *name, size_t *distance);
/* Says that `name` is no option, with a suggestion spelled in the manner of `place`. */
weir_status option_unknown(const char *place, const char *name, weir_error *error);
/* How much of an unknown name may be shown: what follows could be a value, and secret. */
int option_name_size(const char *name);

/* Checks `*text`, which is in the arena, and writes the option's field in `fields`, unless that is
 * NULL. A switch's or a choice's text is replaced by its usual spelling. An error quotes no secret.
 */
weir_status option_parse(const struct option *option, const char **text, struct arena *arena,
                         void *fields, weir_error *error);
/* Gives the option's field its default. */
void option_reset(const struct option *option, void *fields);

#endif
