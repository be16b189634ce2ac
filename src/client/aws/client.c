#include "client/aws/client.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/units.h"
#include "client/aws/keeper.h"
#include "client/aws/sigv4.h"

struct aws_client {
    struct aws_service service;
    struct http_client *http;
    struct aws_keeper keeper;
    struct aws_signer signer;
    struct list idle, sent;
    struct list refused; /* waiting to hear if there are other credentials */
};

struct inquiry {
    struct aws_call call;
    struct link link;
    struct aws_client *client;
    struct http_call *http; /* while it is in `sent` */
    int64_t signed_at;
    uint64_t generation; /* of the credentials that signed it */
    bool retimed, rekeyed;
    struct aws_reply reply;
};

static struct inquiry *inquiry_of(struct aws_call *call)
{
    return CONTAINER_OF(call, struct inquiry, call);
}

struct aws_call *aws_call_new(struct aws_client *client)
{
    struct inquiry *inquiry = LIST_SHIFT(&client->idle, struct inquiry, link);
    if (!inquiry) {
        inquiry = calloc(1, sizeof *inquiry);
    }
    if (!inquiry) {
        return NULL;
    }
    inquiry->client = client;
    inquiry->retimed = inquiry->rekeyed = false;
    inquiry->call = (struct aws_call){.body = inquiry->call.body};
    buffer_clear(&inquiry->call.body);
    return &inquiry->call;
}

static void finish(struct inquiry *inquiry, weir_bytes body)
{
    list_remove(&inquiry->link);
    inquiry->reply.body = body;
    inquiry->call.done(&inquiry->call, &inquiry->reply);
    list_prepend(&inquiry->client->idle, &inquiry->link);
}

static void finish_unsent(struct inquiry *inquiry, weir_status status, const char *cause)
{
    inquiry->reply.fault = (struct aws_fault){.kind = AWS_PASSING};
    error_format(&inquiry->reply.fault.error, status, "%s", cause);
    finish(inquiry, bytes_of(""));
}

/* Only the environment cannot change: anywhere else, expired credentials may yet be replaced. */
static void finish_refused(struct inquiry *inquiry)
{
    const struct aws_keeper *keeper = &inquiry->client->keeper;
    struct aws_fault *fault = &inquiry->reply.fault;
    bool expired = fault->kind == AWS_EXPIRED;
    error_format(&fault->error, WEIR_DENIED, "the AWS credentials from %s %s (%s)",
                 keeper->credentials.origin,
                 expired ? "have expired; renew them"
                         : "were refused; check the key, its secret and any session token",
                 fault->error.message);
    if (expired && keeper->provider != AWS_ENVIRONMENT) {
        fault->kind = AWS_PASSING;
    }
    finish(inquiry, bytes_of(""));
}

static void on_refreshed(struct aws_keeper *keeper, const weir_error *failure)
{
    struct list *refused = &CONTAINER_OF(keeper, struct aws_client, keeper)->refused;
    while (refused->first) {
        struct inquiry *inquiry = LIST_SHIFT(refused, struct inquiry, link);
        if (failure) {
            finish_unsent(inquiry, failure->status, failure->message);
        } else if (inquiry->generation != keeper->generation) {
            aws_send(&inquiry->call);
        } else {
            finish_refused(inquiry);
        }
    }
}

static bool retime(struct inquiry *inquiry, const char *date)
{
    struct aws_keeper *keeper = &inquiry->client->keeper;
    int64_t before = keeper->skew;
    if (inquiry->retimed || !aws_correct_skew(&keeper->skew, inquiry->signed_at, date)) {
        return false;
    }
    if (llabs(keeper->skew - before) > 60) {
        log_warning(keeper->logger, "this machine's clock is %lld s %s AWS's; signing by AWS's",
                    llabs(keeper->skew), keeper->skew > 0 ? "behind" : "ahead of");
    }
    inquiry->retimed = true;
    return true;
}

static void on_reply(struct http_call *http)
{
    struct inquiry *inquiry = http->user;
    struct aws_client *client = inquiry->client;
    struct aws_fault *fault = &inquiry->reply.fault;
    bool failed = http->reply.status != 200;
    aws_fault_read(fault, &http->reply,
                   failed ? http_reply_header(http, "x-amzn-query-error") : NULL);
    if (fault->kind != AWS_BAD_KEY && fault->kind != AWS_EXPIRED) {
        finish(inquiry, buffer_bytes(&http->reply.body));
    } else if (retime(inquiry, http_reply_header(http, "Date")) ||
               inquiry->generation != client->keeper.generation) {
        aws_send(&inquiry->call);
    } else if (inquiry->rekeyed || client->keeper.provider == AWS_ENVIRONMENT) {
        finish_refused(inquiry);
    } else {
        inquiry->rekeyed = true;
        list_move(&client->refused, &inquiry->link);
        aws_keeper_refresh(&client->keeper);
    }
}

void aws_send(struct aws_call *call)
{
    struct inquiry *inquiry = inquiry_of(call);
    struct aws_client *client = inquiry->client;
    struct http_call *http = call->body.failed ? NULL : http_call_new(client->http);
    if (!http) {
        finish_unsent(inquiry, WEIR_NO_MEMORY, "out of memory");
        return;
    }
    inquiry->http = http;
    inquiry->signed_at = aws_now(client->keeper.skew);
    inquiry->generation = client->keeper.generation;
    struct aws_request request = {&client->service.endpoint, "application/x-amz-json-1.0",
                                  call->target, buffer_bytes(&call->body)};
    aws_sign(&client->signer, &client->keeper.credentials, &request, inquiry->signed_at,
             &http->request);
    http->request.timeout = call->timeout;
    http->done = on_reply;
    http->user = inquiry;
    list_move(&client->sent, &inquiry->link);
    http_send(http);
}

void aws_cancel(struct aws_call *call)
{
    struct inquiry *inquiry = inquiry_of(call);
    if (inquiry->link.list == &inquiry->client->sent) {
        http_cancel(inquiry->http);
    } else {
        finish_unsent(inquiry, WEIR_CLOSED, "cancelled");
    }
}

weir_status aws_client_new(struct aws_client **out, struct loop *loop, const struct logger *logger,
                           const struct aws_service *service, weir_error *error)
{
    struct aws_client *client = malloc(sizeof *client);
    if (!client) {
        return error_no_memory(error);
    }
    *client = (struct aws_client){
        .service = *service,
        .keeper = {.loop = loop,
                   .logger = logger,
                   .region = service->region,
                   .refreshed = on_refreshed},
        .signer = {.region = service->region, .service = service->name},
    };
    struct http_options options = {.ca_file = service->ca_file, .most_reply = service->most_reply};
    weir_status status = http_client_new(&client->http, loop, &options, error);
    if (status == WEIR_OK) {
        status = aws_keeper_start(&client->keeper, error);
    }
    if (status != WEIR_OK) {
        aws_client_free(client);
        return status;
    }
    *out = client;
    return WEIR_OK;
}

static void free_inquiries(struct list *inquiries)
{
    LIST_EACH (inquiry, inquiries, struct inquiry, link) {
        buffer_free(&inquiry->call.body);
        free(inquiry);
    }
}

void aws_client_free(struct aws_client *client)
{
    if (!client) {
        return;
    }
    aws_keeper_stop(&client->keeper);
    aws_signer_free(&client->signer);
    http_client_free(client->http);
    free_inquiries(&client->idle);
    free_inquiries(&client->sent);
    free_inquiries(&client->refused);
    free(client);
}
