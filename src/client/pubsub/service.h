/* Where Pub/Sub is, its names, and the words for a call to it that failed. */
#ifndef WEIR_CLIENT_PUBSUB_SERVICE_H
#define WEIR_CLIENT_PUBSUB_SERVICE_H

#include "base/arena.h"
#include "client/google/client.h"

/* A subscription or a topic, and what it takes to use one. */
struct pubsub_role {
    const char *noun, *permission, *role;
};

struct pubsub_service {
    const struct pubsub_role *role;
    struct google_client *client; /* the owner frees it */
    const char *endpoint;
    bool emulated, at_google;
};

/* Reads the environment and finds the credentials. Texts go in the arena. */
weir_status pubsub_connect(struct pubsub_service *service, const struct pubsub_role *role,
                           struct loop *loop, const struct logger *logger, struct arena *arena,
                           weir_error *error);

/* Whether it can be a project's, a subscription's or a topic's id. */
bool pubsub_is_name_part(weir_bytes part);
/* For a call such as ":pull", or "", about what has that full name. NULL without memory. */
const char *pubsub_url(const struct pubsub_service *service, struct arena *arena, const char *name,
                       const char *verb);

/* Says what could not be done, such as "pull from", why, and the remedy if there is one. */
weir_status pubsub_explain(const struct pubsub_service *service, const char *action,
                           const char *name, const struct google_reply *reply, weir_error *error);

#endif
