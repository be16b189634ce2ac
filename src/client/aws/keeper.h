/* Keeps credentials fresh. A worker asks their provider, so the loop never waits for one. */
#ifndef WEIR_CLIENT_AWS_KEEPER_H
#define WEIR_CLIENT_AWS_KEEPER_H

#include "base/log.h"
#include "client/aws/chain.h"
#include "io/loop.h"

/* Fill in the first five members and zero the rest. For the loop's thread. */
struct aws_keeper {
    struct loop *loop;
    const struct logger *logger;
    const char *region;
    /* After each refresh; `failure` is NULL if the provider answered. */
    void (*refreshed)(struct aws_keeper *keeper, const weir_error *failure);
    int64_t skew; /* as in aws_now */

    struct aws_credentials credentials;
    uint64_t generation; /* counts their changes */
    enum aws_provider provider;
    struct aws_refresh *refresh;
};

/* Finds the first credentials, and blocks for that. Stop it also after a failure. */
weir_status aws_keeper_start(struct aws_keeper *keeper, weir_error *error);
/* Asks the provider now, unless it is being asked. */
void aws_keeper_refresh(struct aws_keeper *keeper);
void aws_keeper_stop(struct aws_keeper *keeper);

#endif
