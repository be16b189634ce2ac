/* Finds credentials where AWS's own tools do, in their order. It blocks, on any thread. */
#ifndef WEIR_CLIENT_AWS_CHAIN_H
#define WEIR_CLIENT_AWS_CHAIN_H

#include <stdatomic.h>

#include "client/aws/credentials.h"

enum aws_provider {
    AWS_ANY_PROVIDER,
    AWS_ENVIRONMENT,
    AWS_PROFILE_ROLE,
    AWS_WEB_IDENTITY,
    AWS_PROFILE,
    AWS_CONTAINER,
    AWS_INSTANCE
};

struct aws_search {
    const char *region;         /* for STS, if none is configured */
    const atomic_bool *closing; /* once it is set, the search soon fails */
    /* Set by the first success, and the only one asked from then on: a file that is caught in the
     * middle of a rewrite must not turn the process into another identity. */
    enum aws_provider provider;
    int64_t skew; /* as in aws_now; STS may correct it */
};

/* Reads the shared files afresh. `found` must be empty, and is so after a failure. */
weir_status aws_find_credentials(struct aws_search *search, struct aws_credentials *found,
                                 weir_error *error);

#endif
