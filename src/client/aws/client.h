/* Signed calls to an AWS service that speaks JSON 1.0. For the loop's thread.
 * A call that is refused for the clock or for its credentials is sent again once they are mended.
 * Any other retry is the caller's. */
#ifndef WEIR_CLIENT_AWS_CLIENT_H
#define WEIR_CLIENT_AWS_CLIENT_H

#include "base/log.h"
#include "client/aws/fault.h"
#include "client/url.h"

/* All that it points to must outlive the client. */
struct aws_service {
    const char *name; /* as it is signed: "sqs" */
    const char *region;
    struct url endpoint;
    const char *ca_file; /* may be NULL */
    size_t max_reply;
};

struct aws_reply {
    struct aws_fault fault;
    weir_bytes body; /* what there is of it, also after a fault */
};

/* The client owns its calls, and uses each again once `done` has returned. */
struct aws_call {
    const char *target; /* "AmazonSQS.ReceiveMessage" */
    struct buffer body;
    weir_duration timeout;
    void (*done)(struct aws_call *call, const struct aws_reply *reply);
    void *user;
    void *subject; /* for the caller, as `user` is */
    uint64_t tag;  /* likewise */
};

struct aws_client;

/* Blocks while it finds credentials. */
weir_status aws_client_new(struct aws_client **client, struct loop *loop,
                           const struct logger *logger, const struct aws_service *service,
                           weir_error *error);
/* Drops the open calls without `done`. Takes NULL. */
void aws_client_free(struct aws_client *client);

/* A blank call, to fill in and send. NULL without memory. */
struct aws_call *aws_call_new(struct aws_client *client);
/* Calls `done` exactly once, perhaps before it returns. */
void aws_send(struct aws_call *call);
/* For a call that is sent and not done: calls `done` at once, with the status WEIR_CLOSED. */
void aws_cancel(struct aws_call *call);

#endif
