/* amqp(s)://USER:PASSWORD@HOST:PORT/VHOST?NAME=VALUE&... */
#ifndef WEIR_CLIENT_RABBITMQ_ADDRESS_H
#define WEIR_CLIENT_RABBITMQ_ADDRESS_H

#include "base/arena.h"

/* Of a queue's or an exchange's name, a routing key or a property. */
#define RABBITMQ_MAX_NAME 255

struct rabbitmq_address {
    const char *host, *vhost, *user, *password;
    const char *label; /* the scheme, host and port, which hold no secret */
    int port;
    bool secure;
    const char *ca_file, *cert_file, *key_file; /* NULL unless given */
    int heartbeat;                              /* seconds */
};

/* A parameter of the query that is the caller's own. */
struct rabbitmq_parameter {
    const char *name;
    weir_bytes value; /* result: a part of the text, as it is written; NULL data if absent */
};

bool rabbitmq_is_address(const char *text);

/* An error starts with `option`. WEIR_UNSUPPORTED in a build without rabbitmq-c. */
weir_status rabbitmq_address_parse(struct rabbitmq_address *address, struct arena *arena,
                                   const char *option, const char *text,
                                   struct rabbitmq_parameter *own, size_t own_count,
                                   weir_error *error);

/* Undoes %XX. The data is NULL without memory. */
weir_bytes rabbitmq_unescape(struct arena *arena, weir_bytes text);

#endif
