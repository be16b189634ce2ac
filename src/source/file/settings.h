/* The file source's own options. */
#ifndef WEIR_SOURCE_FILE_SETTINGS_H
#define WEIR_SOURCE_FILE_SETTINGS_H

#include "port/option.h"
#include "port/settings.h"

enum format { FORMAT_AUTO, FORMAT_JSONL, FORMAT_LINES, FORMAT_CSV, FORMAT_JSON };

/* Whether `column:` may select from its messages. Under `auto` any object serves as a row, since
 * the options are checked before the file is seen. */
static inline bool format_has_rows(enum format format)
{
    return format == FORMAT_AUTO || format == FORMAT_CSV;
}

struct file_settings {
    enum format format;
    const char *delimiter, *encoding;
    bool follow;
};

extern const struct option_set file_option_set;

static inline const struct file_settings *file_settings(const struct settings *settings)
{
    return settings->of_source;
}

weir_status file_settings_check(const struct file_settings *settings, weir_error *error);
/* The character that `delimiter` names, or NUL. */
char file_settings_delimiter(const struct file_settings *settings);

#endif
