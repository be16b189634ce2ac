/* The Kafka source's own options. */
#ifndef WEIR_SOURCE_KAFKA_SETTINGS_H
#define WEIR_SOURCE_KAFKA_SETTINGS_H

#include "port/option.h"
#include "port/settings.h"

struct kafka_settings {
    struct texts properties; /* "NAME=VALUE", without "kafka." */
};

extern const struct option_set kafka_option_set;

static inline const struct kafka_settings *kafka_settings(const struct settings *settings)
{
    return settings->of_source;
}

#endif
