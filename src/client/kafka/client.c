#include "base/error.h"

#if WEIR_WITH_KAFKA

#include <syslog.h>

#include "client/kafka/client.h"
#include "io/thread.h"

#define CLOSING_TIME WEIR_SECONDS(3)

/* On one of librdkafka's threads. */
static void on_ready(rd_kafka_t *handle, void *waker)
{
    (void)handle;
    uv_async_send(waker);
}

weir_status kafka_client_open(struct kafka_client *client, rd_kafka_type_t type,
                              rd_kafka_conf_t *conf, uv_async_t *waker, weir_error *error)
{
    char reason[400] = "";
    client->handle = rd_kafka_new(type, conf, reason, sizeof reason);
    if (!client->handle) {
        rd_kafka_conf_destroy(conf);
        return error_set(error, WEIR_INVALID, "cannot make a Kafka client of these options: %s",
                         reason);
    }
    /* Only a client with a group has a consumer's queue. */
    client->events = rd_kafka_queue_get_consumer(client->handle);
    if (client->events) {
        rd_kafka_poll_set_consumer(client->handle);
    } else {
        client->events = rd_kafka_queue_get_main(client->handle);
    }
    rd_kafka_set_log_queue(client->handle, NULL);
    rd_kafka_queue_cb_event_enable(client->events, on_ready, waker);
    return WEIR_OK;
}

weir_status kafka_status(rd_kafka_resp_err_t code)
{
    switch (code) {
    case RD_KAFKA_RESP_ERR__AUTHENTICATION:
    case RD_KAFKA_RESP_ERR_SASL_AUTHENTICATION_FAILED:
    case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED:
        return WEIR_DENIED;
    case RD_KAFKA_RESP_ERR_UNSUPPORTED_COMPRESSION_TYPE:
    case RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE:
        return WEIR_UNSUPPORTED;
    case RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION:
    case RD_KAFKA_RESP_ERR_INVALID_GROUP_ID:
    case RD_KAFKA_RESP_ERR_INVALID_SESSION_TIMEOUT:
    case RD_KAFKA_RESP_ERR_INCONSISTENT_GROUP_PROTOCOL:
    case RD_KAFKA_RESP_ERR__FATAL:
        return WEIR_INVALID;
    default:
        return WEIR_IO;
    }
}

bool kafka_read_error(struct kafka_client *client, rd_kafka_event_t *event, weir_error *error)
{
    rd_kafka_resp_err_t code = rd_kafka_event_error(event);
    if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) {
        client->disconnected = true;
        return false; /* each has been reported, with its reason */
    }
    error_format(error, rd_kafka_event_error_is_fatal(event) ? WEIR_INVALID : kafka_status(code),
                 "%s", rd_kafka_event_error_string(event));
    if (code == RD_KAFKA_RESP_ERR__AUTHENTICATION) {
        kafka_login_advise(client->handle, error);
    }
    return true;
}

void kafka_log(const struct logger *logger, rd_kafka_event_t *event, bool warns)
{
    const char *facility, *line;
    int level;
    if (rd_kafka_event_log(event, &facility, &line, &level) == 0) {
        /* A connection's failure comes as an error too. */
        bool notable = warns && level <= LOG_WARNING && strcmp(facility, "FAIL") != 0;
        log_line(logger, notable ? WEIR_LOG_WARNING : WEIR_LOG_DEBUG, "Kafka: %s", line);
    }
}

static void *destroy(void *handle)
{
    rd_kafka_destroy(handle); /* a member leaves its group */
    return NULL;
}

/* With the coordinator out of reach, leaving takes a whole session time-out. A stop must not wait
 * for that, so it is done on a thread that can be left behind. */
void kafka_client_close(struct kafka_client *client)
{
    if (!client->handle) {
        return;
    }
    rd_kafka_queue_cb_event_enable(client->events, NULL, NULL);
    rd_kafka_queue_destroy(client->events);
    if (!thread_try(destroy, client->handle, CLOSING_TIME)) {
        destroy(client->handle);
    }
    *client = (struct kafka_client){0};
}

#endif
