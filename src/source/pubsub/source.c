/* The Pub/Sub source: its address, and opening it. */
#include <stdlib.h>

#include "base/error.h"
#include "source/pubsub/pubsub.h"

#define PREFIX "pubsub:"

/* Pub/Sub's own limits. */
#define MAX_PULLED 1000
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

static weir_status check_name(const char *name, weir_error *error)
{
    weir_bytes rest = bytes_of(name);
    bool has_project =
        bytes_is(bytes_cut(&rest, '/'), "projects") && pubsub_is_name_part(bytes_cut(&rest, '/'));
    weir_bytes collection = bytes_cut(&rest, '/');
    if (has_project && bytes_is(collection, "subscriptions") && pubsub_is_name_part(rest)) {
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

static weir_status connect_to(struct subscription *subscription,
                              const struct adapter_context *context, weir_error *error)
{
    static const struct pubsub_role role = {
        .noun = "subscription", .permission = CONSUME, .role = "roles/pubsub.subscriber"};
    const struct {
        const char **url, *verb;
    } calls[] = {{&subscription->url, ""},
                 {&subscription->pull_url, ":pull"},
                 {&subscription->acknowledge_url, ":acknowledge"},
                 {&subscription->modify_url, ":modifyAckDeadline"},
                 {&subscription->permissions_url, ":testIamPermissions"}};
    struct pubsub_service *service = &subscription->service;
    struct arena *arena = &subscription->arena;
    weir_status status =
        pubsub_connect(service, &role, context->loop, context->logger, arena, error);
    for (size_t i = 0; status == WEIR_OK && i < COUNT_OF(calls); i++) {
        *calls[i].url = pubsub_url(service, arena, subscription->name, calls[i].verb);
        status = *calls[i].url ? WEIR_OK : error_no_memory(error);
    }
    return status;
}

static void close_source(struct source *source)
{
    struct subscription *subscription = subscription_of(source);
    google_client_free(subscription->service.client);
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
