/* The HTTP sink's own options. */
#ifndef WEIR_SINK_HTTP_SETTINGS_H
#define WEIR_SINK_HTTP_SETTINGS_H

#include "port/option.h"
#include "port/settings.h"

enum envelope {
    ENVELOPE_RAW,
    ENVELOPE_SQSD,
    ENVELOPE_PUBSUB,
    ENVELOPE_CLOUDEVENTS,
    ENVELOPE_LAMBDA
};

/* A text is NULL unless given. */
struct http_settings {
    enum envelope envelope;
    const char *method, *webhook_secret, *allow_address;
    struct texts headers; /* "Name: value" */
    const char *content_type, *ca_file, *unix_socket;
    const char *ack_status, *retry_status, *reject_status, *busy_status; /* "200-204,409" */
    weir_duration connect_timeout;
};

extern const struct option_set http_option_set;

static inline const struct http_settings *http_settings(const struct settings *settings)
{
    return settings->of_sink;
}

#endif
