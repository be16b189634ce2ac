/* A Pub/Sub subscription, read by REST Pull. Private to this source. */
#ifndef WEIR_SOURCE_PUBSUB_PUBSUB_H
#define WEIR_SOURCE_PUBSUB_PUBSUB_H

#include "client/pubsub/service.h"
#include "port/source.h"

enum monitored { MONITORED_BACKLOG, MONITORED_AGE, MONITORED_COUNT };

struct monitoring {
    struct google_client *client; /* made when it is first needed */
    const char *endpoint;
    struct buffer url;
    weir_time next_reading;
    int64_t values[MONITORED_COUNT]; /* of the last reading; negative if it had none */
};

struct subscription {
    struct source source;
    const struct settings *settings;
    const struct adapter_context *context;
    bool keeps_system; /* the sink passes the system attributes on */
    struct arena arena;
    struct pubsub_service service;
    const char *name; /* projects/P/subscriptions/S */
    const char *url, *pull_url, *acknowledge_url, *modify_url, *permissions_url;
    struct monitoring monitoring;
    struct json_parser parser;

    /* What the pulls so far have taught. */
    size_t usual_size;   /* of a message in a reply; 0 before the first */
    weir_duration grace; /* for a reply to arrive, after the wait for a first message */
};

static inline struct subscription *subscription_of(struct source *source)
{
    return CONTAINER_OF(source, struct subscription, source);
}

#define CONSUME "pubsub.subscriptions.consume"
#define PULL_GRACE WEIR_SECONDS(3)

void pubsub_fetch(struct source *source, struct fetch *fetch);
void pubsub_cancel(struct source *source, struct fetch *fetch);
void pubsub_settle(struct source *source, struct settlement *settlement);
void pubsub_measure_backlog(struct source *source, struct backlog_query *query);

/* Reads a pull's reply into the fetch's batch. */
weir_status pubsub_decode(struct subscription *subscription, weir_bytes reply, struct fetch *fetch,
                          weir_error *error);

/* Corrects the traits from the subscription's settings, and checks that it can be consumed. */
weir_status pubsub_inspect(struct subscription *subscription, const struct adapter_context *context,
                           weir_error *error);

#endif
