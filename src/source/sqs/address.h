/* What `source` says: sqs:NAME, sqs:QUEUE_URL or sqs:ARN. */
#ifndef WEIR_SOURCE_SQS_ADDRESS_H
#define WEIR_SOURCE_SQS_ADDRESS_H

#include "base/arena.h"

/* All but the name may be NULL. */
struct sqs_address {
    const char *name;
    const char *url; /* as it was written */
    const char *account;
    const char *region;
    const char *endpoint; /* the URL's origin, unless that is one of AWS's public names */
    bool fifo;
};

/* The texts go in the arena. */
weir_status sqs_address_parse(struct sqs_address *address, struct arena *arena, const char *source,
                              weir_error *error);

#endif
