#include "sink/http/settings.h"

#define HTTP "The HTTP sink"
#define CREDENTIALS "The HTTP sink's credentials"

/* clang-format off */
static const struct option options[] = {
    {{"envelope", HTTP, "raw|sqsd|pubsub|cloudevents|lambda|array|ndjson", "raw",
      "The form of a request: the body as it is, as that platform would send it, or up to `batch` "
      "bodies as a JSON array or one a line."},
     TYPE_CHOICE, ADAPTER_FIELD(struct http_settings, envelope)},
    {{"batch-body", HTTP, "TEMPLATE", "{{items}}",
      "The JSON around the array of `envelope array`, such as `{\"inputs\": {{items}}}`."},
     TYPE_TEXT, ADAPTER_FIELD(struct http_settings, batch_body), .by_source = true,
     .identifies = true},
    {{"batch-results", HTTP, "POINTER", NULL,
      "Where the reply to a batch has an array with an entry for each message, which `verdict` "
      "and `results` then see; `/` for the whole reply."},
     TYPE_TEXT, ADAPTER_FIELD(struct http_settings, batch_results)},
    {{"method", HTTP, "TEMPLATE", "POST",
      "The method of each request. GET and DELETE send no body unless `body` is given."},
     TYPE_TEXT, ADAPTER_FIELD(struct http_settings, method), .identifies = true},
    {{"header", HTTP, "'NAME: VALUE'", NULL,
      "A header for each request; give it once for each name. Its value is a template. Weir "
      "expands `${VARIABLE}` in it, which keeps a secret off the command line."},
     TYPE_HEADER, ADAPTER_FIELD(struct http_settings, headers), .expands = true},
    {{"content-type", HTTP, "TYPE", "by envelope", "The Content-Type of each request."},
     TYPE_TEXT, ADAPTER_FIELD(struct http_settings, content_type), .by_source = true},
    {{"webhook-secret", HTTP, "TEMPLATE", NULL,
      "Sign each request as Standard Webhooks does, with `whsec_...`, `${VARIABLE}` or a part of "
      "the message such as `{{column:secret}}`, which is then not sent."},
     TYPE_TEXT, ADAPTER_FIELD(struct http_settings, webhook_secret), .expands = true},
    {{"allow-address", HTTP, "CIDR,...", NULL,
      "Addresses that a URL from a message may reach although they are not public, such as "
      "`10.1.0.0/16`."},
     TYPE_STATUSES, ADAPTER_FIELD(struct http_settings, allow_address)},
    {{"ca-file", HTTP, "PATH", "the system's", "The certificate authorities to trust, as PEM."},
     TYPE_TEXT, ADAPTER_FIELD(struct http_settings, ca_file), .by_source = true},
    {{"unix-socket", HTTP, "PATH", NULL, "Connect to this socket instead of the URL's host."},
     TYPE_TEXT, ADAPTER_FIELD(struct http_settings, unix_socket)},
    {{"ack-status", HTTP, "STATUSES", NULL,
      "More HTTP statuses that mean done, such as `404,409-410` or `3xx`. Each of these four "
      "options moves the statuses that it lists; the rest keep their meaning in the envelope."},
     TYPE_STATUSES, ADAPTER_FIELD(struct http_settings, ack_status)},
    {{"retry-status", HTTP, "STATUSES", NULL, "More statuses that spend an attempt."},
     TYPE_STATUSES, ADAPTER_FIELD(struct http_settings, retry_status)},
    {{"reject-status", HTTP, "STATUSES", NULL,
      "More statuses that mean a message can never succeed."},
     TYPE_STATUSES, ADAPTER_FIELD(struct http_settings, reject_status)},
    {{"busy-status", HTTP, "STATUSES", NULL,
      "More statuses that mean the receiver is throttling or down."},
     TYPE_STATUSES, ADAPTER_FIELD(struct http_settings, busy_status)},
    {{"verdict", HTTP, "'VERDICT if POINTER=VALUE'", NULL,
      "Judges a reply by its JSON, such as `retry if /ok=false`. A verdict is ack, retry, reject, "
      "busy or stop. Give it once for each rule; the first that matches beats the status."},
     TYPE_LIST, ADAPTER_FIELD(struct http_settings, verdicts)},
    {{"rate-headers", HTTP, NULL, "false",
      "Pace deliveries by the replies' rate-limit headers: for each `limit-key` if that is set, and "
      "else for the host."},
     TYPE_SWITCH, ADAPTER_FIELD(struct http_settings, rate_headers)},
    {{"connect-timeout", HTTP, "DURATION", "10s", "How long connecting may take."},
     TYPE_DURATION, ADAPTER_FIELD(struct http_settings, connect_timeout), .min = WEIR_MILLIS(1),
     .max = WEIR_SECONDS(86400)},

    {{"oauth2-token-url", CREDENTIALS, "URL", NULL,
      "Get a token there with OAuth2's client credentials, and keep it fresh. Weir expands "
      "`${VARIABLE}` in each oauth2 option."},
     TYPE_TEXT, ADAPTER_FIELD(struct http_settings, oauth2.token_url), .expands = true},
    {{"oauth2-client-id", CREDENTIALS, "ID", NULL, "The client's id at the token service."},
     TYPE_TEXT, ADAPTER_FIELD(struct http_settings, oauth2.client_id), .expands = true},
    {{"oauth2-client-secret", CREDENTIALS, "SECRET", NULL, "The client's secret."},
     TYPE_TEXT, ADAPTER_FIELD(struct http_settings, oauth2.client_secret), .expands = true},
    {{"oauth2-scope", CREDENTIALS, "SCOPES", NULL, "The scopes to ask for, separated by spaces."},
     TYPE_TEXT, ADAPTER_FIELD(struct http_settings, oauth2.scope), .expands = true},
    {{"oauth2-param", CREDENTIALS, "NAME=VALUE", NULL,
      "A further field of the request for a token, such as `audience=...`; give it once for each."},
     TYPE_LIST, ADAPTER_FIELD(struct http_settings, oauth2.params), .expands = true},
    {{"auth", CREDENTIALS, "METHOD", NULL,
      "`aws:SERVICE` signs each request with SigV4. `google` sends an ID token for the URL, and "
      "`google:AUDIENCE` one for another audience."},
     TYPE_TEXT, ADAPTER_FIELD(struct http_settings, auth)},
    {{"client-cert", CREDENTIALS, "PATH", NULL,
      "A certificate for a server that asks for one, as PEM, followed by its chain."},
     TYPE_TEXT, ADAPTER_FIELD(struct http_settings, client_cert)},
    {{"client-key", CREDENTIALS, "PATH", "in client-cert",
      "That certificate's key, as PEM with no passphrase."},
     TYPE_TEXT, ADAPTER_FIELD(struct http_settings, client_key), .by_source = true},
};
/* clang-format on */

const struct option_set http_option_set = {.items = options,
                                           .count = COUNT_OF(options),
                                           .size = sizeof(struct http_settings),
                                           .misplaced = "is for an http:// or https:// sink"};

bool http_adds_header(const struct settings *settings, const char *name)
{
    const struct texts *headers = &http_settings(settings)->headers;
    for (size_t i = 0; i < headers->count; i++) {
        const char *rest = after_prefix(headers->items[i], name);
        if (rest && *rest == ':') {
            return true;
        }
    }
    return false;
}
