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
    ENVELOPE_LAMBDA,
    ENVELOPE_ARRAY,
    ENVELOPE_NDJSON
};

struct oauth2_settings {
    const char *token_url, *client_id, *client_secret, *scope;
    struct texts params; /* "name=value" */
};

/* A text is NULL unless given. */
struct http_settings {
    enum envelope envelope;
    const char *method, *webhook_secret, *allow_address;
    struct texts headers; /* "Name: value" */
    const char *content_type, *ca_file, *unix_socket;
    const char *ack_status, *retry_status, *reject_status, *busy_status; /* "200-204,409" */
    weir_duration connect_timeout;

    struct texts verdicts;
    const char *batch_body, *batch_results;
    struct oauth2_settings oauth2;
    const char *auth, *client_cert, *client_key;
    bool rate_headers;
};

extern const struct option_set http_option_set;

static inline const struct http_settings *http_settings(const struct settings *settings)
{
    return settings->of_sink;
}

/* Whether a request is a list of bodies. */
static inline bool http_sends_items(const struct settings *settings)
{
    enum envelope envelope = http_settings(settings)->envelope;
    return envelope == ENVELOPE_ARRAY || envelope == ENVELOPE_NDJSON;
}

/* Whether Weir gets credentials, and sends them with each request. */
static inline bool http_has_credentials(const struct settings *settings)
{
    return http_settings(settings)->auth || http_settings(settings)->oauth2.token_url;
}

/* Whether `header` has one of that name. */
bool http_adds_header(const struct settings *settings, const char *name);

#endif
