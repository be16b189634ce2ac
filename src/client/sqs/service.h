/* Where SQS is, and the words for a call to it that failed. */
#ifndef WEIR_CLIENT_SQS_SERVICE_H
#define WEIR_CLIENT_SQS_SERVICE_H

#include "client/aws/client.h"
#include "client/aws/config.h"
#include "client/sqs/address.h"

#define SQS_BATCH 10
#define SQS_CALL_TIMEOUT WEIR_SECONDS(10)

struct sqs_action {
    const char *target;     /* the call */
    const char *permission; /* what a policy must allow for it */
    const char *doing;      /* "cannot ... queue orders" */
    bool encrypts;
};

extern const struct sqs_action sqs_get_url;

/* The texts go in the configuration's arena. */
weir_status sqs_locate(struct aws_service *service, struct aws_config *config,
                       const struct sqs_address *address, weir_error *error);

bool sqs_is_missing(const struct aws_fault *fault);
/* Says what could not be done to the queue of that name, why, and the remedy if there is one. */
void sqs_explain(const struct aws_service *service, const char *name,
                 const struct sqs_action *action, const struct aws_fault *fault, weir_error *error);

#endif
