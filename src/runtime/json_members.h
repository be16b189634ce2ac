/* Members of the JSON objects that the public calls give. */
#ifndef WEIR_RUNTIME_JSON_MEMBERS_H
#define WEIR_RUNTIME_JSON_MEMBERS_H

#include <time.h>

#include "base/json.h"

static inline void write_text_or_null(struct buffer *out, const char *before, const char *text)
{
    buffer_add_text(out, before);
    if (text) {
        json_write_string(out, bytes_of(text));
    } else {
        buffer_add_text(out, "null");
    }
}

/* Appends a further member, from milliseconds since 1970. */
static inline void write_time(struct buffer *out, const char *name, int64_t millis)
{
    char when[32] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){millis / 1000}, &parts)) {
        strftime(when, sizeof when, "%Y-%m-%dT%H:%M:%SZ", &parts);
    }
    buffer_format(out, ",\"%s\":\"%s\"", name, when);
}

#endif
