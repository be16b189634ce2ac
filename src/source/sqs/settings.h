/* The SQS source's own options. */
#ifndef WEIR_SOURCE_SQS_SETTINGS_H
#define WEIR_SOURCE_SQS_SETTINGS_H

#include "port/option.h"
#include "port/settings.h"

struct sqs_settings {
    bool verify_md5;
};

extern const struct option_set sqs_option_set;

static inline const struct sqs_settings *sqs_settings(const struct settings *settings)
{
    return settings->of_source;
}

#endif
