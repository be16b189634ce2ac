/* A client of librdkafka, for a source or a sink: its address, its options, and its events. */
#ifndef WEIR_CLIENT_KAFKA_CLIENT_H
#define WEIR_CLIENT_KAFKA_CLIENT_H

#include <librdkafka/rdkafka.h>

#include "base/arena.h"
#include "io/loop.h"
#include "port/settings.h"

#define KAFKA_TOPIC_RULE "at most 249 letters, digits, dots, dashes and underscores"
#define KAFKA_EXAMPLE "as in kafka://broker:9092,other:9092/orders"

struct kafka_client {
    rd_kafka_t *handle;
    rd_kafka_queue_t *events;
    bool disconnected; /* set when it loses its last broker */
};

/* A property that Weir sets. With a reason the user may only repeat it, and if it has no value
 * cannot give it at all. */
struct kafka_property {
    const char *name, *value, *reason;
};

/* What a source and a sink each make of librdkafka's properties. */
struct kafka_role {
    const char *prefix; /* of its options */
    const struct kafka_property *properties;
    size_t count;
};

/* options.c */

/* Reads kafka://BROKERS/TOPIC. The brokers go in the arena; the topic is a part of the text, and is
 * not checked. */
weir_status kafka_split_address(const char *text, const struct kafka_role *role,
                                struct arena *arena, const char **brokers, const char **topic,
                                weir_error *error);
bool kafka_is_topic_name(weir_bytes name);
/* With Weir's properties. */
rd_kafka_conf_t *kafka_conf_new(const struct kafka_role *role, const char *brokers);
/* Puts the user's over them, each "NAME=VALUE". After a failure the configuration is destroyed. */
weir_status kafka_conf_apply(rd_kafka_conf_t *conf, const struct kafka_role *role,
                             const struct texts *given, const char *brokers, weir_error *error);
/* Ignores the case of letters. */
bool kafka_conf_starts_with(const rd_kafka_conf_t *conf, const char *name, const char *prefix);

/* login.c */

/* `option` is "NAME=VALUE". */
weir_status kafka_login_check_option(const char *option, weir_error *error);
weir_status kafka_login_check(const rd_kafka_conf_t *conf, const struct kafka_role *role,
                              const char *brokers, weir_error *error);
/* Puts the cause and the remedy, if they are known, before a failed login's message. */
void kafka_login_advise(rd_kafka_t *client, weir_error *failure);

/* client.c */

/* It takes the configuration, and signals `waker` when it has events. */
weir_status kafka_client_open(struct kafka_client *client, rd_kafka_type_t type,
                              rd_kafka_conf_t *conf, uv_async_t *waker, weir_error *error);
void kafka_client_close(struct kafka_client *client);
/* WEIR_IO for what may pass; any other status lasts until someone acts. */
weir_status kafka_status(rd_kafka_resp_err_t code);
/* Reads an error event. False if it says nothing new. */
bool kafka_read_error(struct kafka_client *client, rd_kafka_event_t *event, weir_error *error);
/* Passes a log event on. Without `warns`, any line is for debugging. */
void kafka_log(const struct logger *logger, rd_kafka_event_t *event, bool warns);

#endif
