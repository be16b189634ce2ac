/* The table of options, and how one is found by name and parsed into the settings. */
#ifndef WEIR_CONFIG_OPTION_H
#define WEIR_CONFIG_OPTION_H

#include <weir/config.h>

#include "port/settings.h"

#define KAFKA_PREFIX "kafka."

enum option_type {
    TYPE_TEXT,
    TYPE_STATUSES, /* text, which a file may give as a list */
    TYPE_SWITCH,
    TYPE_CHOICE,
    TYPE_COUNT,
    TYPE_DURATION,
    TYPE_SIZE,
    TYPE_LIMIT,
    TYPE_SELECTOR,
    TYPE_COST,
    TYPE_FILTER,
    TYPE_BACKOFF,
    TYPE_ADDRESS,
    TYPE_HEADER,  /* one value for each header's name */
    TYPE_PROPERTY /* one value for each name after KAFKA_PREFIX */
};

struct option {
    weir_option about;
    enum option_type type;
    size_t offset, size; /* of its field in the settings; no size if only the program reads it */
    int64_t min, max;    /* of a number; `min` is also the value of the first choice */
    const char *word;    /* stands for no number: AUTOMATIC, WEIR_FOREVER or no limit */
    bool by_source;      /* the default is not for parsing: the field is left zeroed */
};

extern const struct option options[];
extern const size_t option_count;

static inline bool option_repeats(const struct option *option)
{
    return option->type == TYPE_HEADER || option->type == TYPE_PROPERTY;
}

/* Names are the same whatever their letter case, hyphens and underscores. */
bool option_names_match(weir_bytes a, weir_bytes b);
/* NULL if there is none. */
const struct option *option_find(const char *name);

/* The option that was most likely meant, or NULL; and how many typing errors away it is. */
const struct option *option_nearest(const char *name, size_t *distance);
/* Says that `name` is no option, with a suggestion spelled in the manner of `place`. */
weir_status option_unknown(const char *place, const char *name, weir_error *error);
/* How much of an unknown name may be shown: what follows could be a value, and secret. */
int option_name_size(const char *name);

/* Checks `*text`, which is in the arena, and writes the option's field, unless it repeats. A
 * switch's or a choice's text is replaced by its usual spelling. An error quotes no secret. */
weir_status option_parse(const struct option *option, const char **text, struct arena *arena,
                         struct settings *settings, weir_error *error);
/* Gives the option's field its default. */
void option_reset(const struct option *option, struct settings *settings);

#endif
