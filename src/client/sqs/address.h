/* A queue: sqs:NAME, sqs:QUEUE_URL or sqs:ARN. */
#ifndef WEIR_CLIENT_SQS_ADDRESS_H
#define WEIR_CLIENT_SQS_ADDRESS_H

#include "base/arena.h"

#define SQS_NAME_RULE "up to 80 letters, digits, - and _, and may end in .fifo"

/* All but the name may be NULL. */
struct sqs_address {
    const char *name;
    const char *url; /* as it was written */
    const char *account;
    const char *region;
    const char *endpoint; /* the URL's origin, unless that is one of AWS's public names */
    bool fifo;
};

bool sqs_is_name(weir_bytes name);
bool sqs_is_fifo(weir_bytes name);

/* The texts go in the arena. An error starts with `option`. */
weir_status sqs_address_parse(struct sqs_address *address, struct arena *arena, const char *option,
                              const char *written, weir_error *error);

#endif
