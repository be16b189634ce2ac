/* The table source's own options. */
#ifndef WEIR_SOURCE_TABLE_SETTINGS_H
#define WEIR_SOURCE_TABLE_SETTINGS_H

#include "port/option.h"
#include "port/settings.h"

enum consume { CONSUME_READ, CONSUME_DELETE };

struct table_settings {
    enum consume consume;
    const char *table, *id_column, *order_column, *body_column,
        *notify_channel; /* NULL unless given */
};

extern const struct option_set table_option_set;

static inline const struct table_settings *table_settings(const struct settings *settings)
{
    return settings->of_source;
}

#endif
