/* The file source's own options. */
#ifndef WEIR_SOURCE_FILE_SETTINGS_H
#define WEIR_SOURCE_FILE_SETTINGS_H

#include "port/option.h"
#include "port/settings.h"

enum format { FORMAT_JSONL, FORMAT_LINES };

struct file_settings {
    enum format format;
    bool follow;
};

extern const struct option_set file_option_set;

static inline const struct file_settings *file_settings(const struct settings *settings)
{
    return settings->of_source;
}

#endif
