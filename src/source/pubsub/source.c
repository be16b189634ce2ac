/* The Pub/Sub source: its address, its endpoint, and opening it. */
#include <stdlib.h>

#include "base/error.h"
#include "base/text.h"
#include "client/url.h"
#include "io/system.h"
#include "source/pubsub/pubsub.h"

#define PREFIX "pubsub:"
#define ENDPOINT_VARIABLE "CLOUDSDK_API_ENDPOINT_OVERRIDES_PUBSUB"
#define EMULATOR_VARIABLE "PUBSUB_EMULATOR_HOST"

/* Pub/Sub's own limits. A pull brings at most 10 MB, which base64 makes a third longer. */
#define MAX_PULLED 1000
#define MAX_REPLY (32 * MIB)
#define MIN_DEADLINE WEIR_SECONDS(10)
#define MAX_DEADLINE WEIR_SECONDS(600)
#define MAX_RETENTION WEIR_SECONDS(31 * 24 * 3600)

static bool matches(const char *address)
{
    return after_prefix(address, PREFIX) != NULL;
}

static const char *name_of(const char *address)
{
    const char *name = after_prefix(address, PREFIX);
    return name + strspn(name, "/");
}

static bool is_name_part(weir_bytes part)
{
    for (size_t i = 0; i < part.size; i++) {
        char c = part.data[i];
        if (!text_is_unreserved((unsigned char)c) && c != '+' && c != '%' && c != ':') {
            return false;
        }
    }
    return part.size > 0 && part.size <= 255 && part.data[0] != '.';
}

static weir_status check_name(const char *name, weir_error *error)
{
    weir_bytes rest = bytes_of(name);
    bool has_project =
        bytes_is(bytes_cut(&rest, '/'), "projects") && is_name_part(bytes_cut(&rest, '/'));
    weir_bytes collection = bytes_cut(&rest, '/');
    if (has_project && bytes_is(collection, "subscriptions") && is_name_part(rest)) {
        return WEIR_OK;
    }
    return error_set(
        error, WEIR_INVALID,
        "source: \"%.200s\" is %s; write pubsub:projects/PROJECT/subscriptions/NAME", name,
        bytes_is(collection, "topics") ? "a topic, which is read through a subscription"
                                       : "not a subscription's full name");
}

/* Until the subscription says otherwise, these hold for any subscription. */
static weir_status describe(const struct settings *settings, struct arena *arena,
                            struct source_traits *traits, weir_error *error)
{
    const char *name = name_of(settings->source);
    weir_status status = check_name(name, error);
    if (status != WEIR_OK) {
        return status;
    }
    *traits = (struct source_traits){
        .shape = SHAPE_QUEUE,
        .system = "gcp_pubsub",
        .name = arena_format(arena, PREFIX "%s", name).data,
        .batch = MAX_PULLED,
        .fetch_size = MAX_PULLED,
        .fetches = 4,
        .poll_period = WEIR_MILLIS(100),
        .backlog_period = WEIR_SECONDS(2),
        .has_times = true,
        .ordered = true,
        .settle_size = 1000,
        .first_lease = MIN_DEADLINE,
        .lease = WEIR_SECONDS(60),
        .max_lease = MAX_RETENTION,
        .max_delay = MAX_DEADLINE,
        .retention = MAX_RETENTION,
        .redrives = true,
        .confirm_lease = true,
    };
    return traits->name ? WEIR_OK : error_no_memory(error);
}

static bool is_safe_in_path(unsigned char c)
{
    return c == '/' || c == ':' || text_is_unreserved(c);
}

static weir_status make_urls(struct subscription *subscription, const char *endpoint,
                             weir_error *error)
{
    struct buffer url = {0};
    buffer_add(&url, url_without_final_slash(endpoint));
    buffer_add_text(&url, "/v1/");
    text_percent_encode(&url, bytes_of(subscription->name), is_safe_in_path);
    const struct {
        const char **url, *verb;
    } calls[] = {{&subscription->url, ""},
                 {&subscription->pull_url, ":pull"},
                 {&subscription->acknowledge_url, ":acknowledge"},
                 {&subscription->modify_url, ":modifyAckDeadline"},
                 {&subscription->permissions_url, ":testIamPermissions"}};
    bool made = !url.failed;
    for (size_t i = 0; made && i < COUNT_OF(calls); i++) {
        /* Google indents its replies unless it is told not to. */
        *calls[i].url = arena_format(&subscription->arena, "%s%s%s", url.data, calls[i].verb,
                                     subscription->emulated ? "" : "?prettyPrint=false")
                            .data;
        made = *calls[i].url != NULL;
    }
    buffer_free(&url);
    return made ? WEIR_OK : error_no_memory(error);
}

static weir_status connect_to(struct subscription *subscription,
                              const struct adapter_context *context, weir_error *error)
{
    const char *emulator = system_variable(EMULATOR_VARIABLE);
    const char *endpoint = emulator ? emulator : system_variable(ENDPOINT_VARIABLE);
    if (emulator && !strstr(emulator, "://")) {
        endpoint = arena_format(&subscription->arena, "http://%s", emulator).data;
    } else if (!endpoint) {
        endpoint = "https://pubsub.googleapis.com";
    }
    struct url url;
    weir_error cause;
    if (!endpoint) {
        return error_no_memory(error);
    }
    if (url_parse_http(&url, &subscription->arena, endpoint, &cause) != WEIR_OK) {
        return error_set(error, cause.status, "%s: %s",
                         emulator ? EMULATOR_VARIABLE : ENDPOINT_VARIABLE, cause.message);
    }
    if (!emulator && !url.loopback && !url.secure) {
        return error_set(error, WEIR_INVALID,
                         ENDPOINT_VARIABLE ": a token must not travel in the clear; use https://, "
                                           "or set " EMULATOR_VARIABLE " for an emulator");
    }
    subscription->emulated = emulator != NULL;
    subscription->at_google = !emulator && strstr(endpoint, ".googleapis.com") != NULL;
    struct google_options options = {
        .scope = emulator ? NULL : "https://www.googleapis.com/auth/pubsub",
        .http = {.direct = emulator || url.loopback, .large_replies = true, .max_reply = MAX_REPLY},
        .logger = context->logger,
    };
    weir_status status = make_urls(subscription, endpoint, error);
    return status == WEIR_OK
               ? google_client_new(&subscription->client, context->loop, &options, error)
               : status;
}

static void close_source(struct source *source)
{
    struct subscription *subscription = subscription_of(source);
    google_client_free(subscription->client);
    google_client_free(subscription->monitoring.client);
    buffer_free(&subscription->monitoring.url);
    json_parser_free(&subscription->parser);
    arena_free(&subscription->arena);
    free(subscription);
}

static weir_status open_source(struct source **source, const struct adapter_context *context,
                               const struct source_traits *traits, weir_error *error)
{
    static const struct source_ops ops = {.fetch = pubsub_fetch,
                                          .cancel = pubsub_cancel,
                                          .settle = pubsub_settle,
                                          .measure_backlog = pubsub_measure_backlog,
                                          .close = close_source};
    struct subscription *subscription = malloc(sizeof *subscription);
    if (!subscription) {
        return error_no_memory(error);
    }
    *subscription = (struct subscription){
        .source = {.ops = &ops, .traits = *traits},
        .settings = context->settings,
        .context = context,
        .keeps_system = context->wanted.of_pubsub,
        .name = name_of(context->settings->source),
        .grace = PULL_GRACE,
    };
    weir_status status = connect_to(subscription, context, error);
    if (status == WEIR_OK && !context->observing) {
        status = pubsub_inspect(subscription, context, error);
    }
    if (status == WEIR_OK) {
        *source = &subscription->source;
    } else {
        close_source(&subscription->source);
    }
    return status;
}

const struct source_kind pubsub_source = {
    .matches = matches, .describe = describe, .open = open_source};
