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

struct errand {
    struct aws_call call;
    struct link link;
    struct aws_client *client;
    struct http_call *http; /* while it is in `sent` */
    int64_t signed_at;
    uint64_t generation; /* of the credentials that signed it */
    bool retimed, rekeyed;
    struct aws_reply reply;
};

static struct errand *errand_of(struct aws_call *call)
{
    return CONTAINER_OF(call, struct errand, call);
}

struct aws_call *aws_call_new(struct aws_client *client)
{
    struct errand *errand = LIST_SHIFT(&client->idle, struct errand, link);
    if (!errand) {
        errand = calloc(1, sizeof *errand);
    }
    if (!errand) {
        return NULL;
    }
    errand->client = client;
    errand->retimed = errand->rekeyed = false;
    errand->call = (struct aws_call){.body = errand->call.body};
    buffer_clear(&errand->call.body);
    return &errand->call;
}

static void finish(struct errand *errand, weir_bytes body)
{
    list_remove(&errand->link);
    errand->reply.body = body;
    errand->call.done(&errand->call, &errand->reply);
    list_prepend(&errand->client->idle, &errand->link);
}

static void finish_unsent(struct errand *errand, weir_status status, const char *cause)
{
    errand->reply.fault = (struct aws_fault){.kind = AWS_PASSING};
    error_format(&errand->reply.fault.error, status, "%s", cause);
    finish(errand, bytes_of(""));
}

/* Only the environment cannot change: anywhere else, expired credentials may yet be replaced. */
static void finish_refused(struct errand *errand)
{
    const struct aws_keeper *keeper = &errand->client->keeper;
    struct aws_fault *fault = &errand->reply.fault;
    bool expired = fault->kind == AWS_EXPIRED;
    error_format(&fault->error, WEIR_DENIED, "the AWS credentials from %s %s (%s)",
                 keeper->credentials.origin,
                 expired ? "have expired; renew them"
                         : "were refused; check the key, its secret and any session token",
                 fault->error.message);
    if (expired && keeper->provider != AWS_ENVIRONMENT) {
        fault->kind = AWS_PASSING;
    }
    finish(errand, bytes_of(""));
}

static void on_refreshed(struct aws_keeper *keeper, const weir_error *failure)
{
    struct list *refused = &CONTAINER_OF(keeper, struct aws_client, keeper)->refused;
    while (refused->first) {
        struct errand *errand = LIST_SHIFT(refused, struct errand, link);
        if (failure) {
            finish_unsent(errand, failure->status, failure->message);
        } else if (errand->generation != keeper->generation) {
            aws_send(&errand->call);
        } else {
            finish_refused(errand);
        }
    }
}

static bool retime(struct errand *errand, const char *date)
{
    struct aws_keeper *keeper = &errand->client->keeper;
    int64_t before = keeper->skew;
    if (errand->retimed || !aws_correct_skew(&keeper->skew, errand->signed_at, date)) {
        return false;
    }
    if (llabs(keeper->skew - before) > 60) {
        log_warning(keeper->logger, "this machine's clock is %lld s %s AWS's; signing by AWS's",
                    llabs(keeper->skew), keeper->skew > 0 ? "behind" : "ahead of");
    }
    errand->retimed = true;
    return true;
}

static void on_reply(struct http_call *http)
{
    struct errand *errand = http->user;
    struct aws_client *client = errand->client;
    struct aws_fault *fault = &errand->reply.fault;
    bool failed = http->reply.status != 200;
    aws_fault_read(fault, &http->reply,
                   failed ? http_reply_header(http, "x-amzn-query-error") : NULL);
    if (fault->kind != AWS_BAD_KEY && fault->kind != AWS_EXPIRED) {
        finish(errand, buffer_bytes(&http->reply.body));
    } else if (retime(errand, http_reply_header(http, "Date")) ||
               errand->generation != client->keeper.generation) {
        aws_send(&errand->call);
    } else if (errand->rekeyed || client->keeper.provider == AWS_ENVIRONMENT) {
        finish_refused(errand);
    } else {
        errand->rekeyed = true;
        list_move(&client->refused, &errand->link);
        aws_keeper_refresh(&client->keeper);
    }
}

void aws_send(struct aws_call *call)
{
    struct errand *errand = errand_of(call);
    struct aws_client *client = errand->client;
    struct http_call *http = call->body.failed ? NULL : http_call_new(client->http);
    if (!http) {
        finish_unsent(errand, WEIR_NO_MEMORY, "out of memory");
        return;
    }
    errand->http = http;
    errand->signed_at = aws_now(client->keeper.skew);
    errand->generation = client->keeper.generation;
    struct aws_request request = {&client->service.endpoint, "application/x-amz-json-1.0",
                                  call->target, buffer_bytes(&call->body)};
    aws_sign(&client->signer, &client->keeper.credentials, &request, errand->signed_at,
             &http->request);
    http->request.timeout = call->timeout;
    http->done = on_reply;
    http->user = errand;
    list_move(&client->sent, &errand->link);
    http_send(http);
}

void aws_cancel(struct aws_call *call)
{
    struct errand *errand = errand_of(call);
    if (errand->link.list == &errand->client->sent) {
        http_cancel(errand->http);
    } else {
        finish_unsent(errand, WEIR_CLOSED, "cancelled");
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

static void free_errands(struct list *errands)
{
    LIST_EACH (errand, errands, struct errand, link) {
        buffer_free(&errand->call.body);
        free(errand);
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
    free_errands(&client->idle);
    free_errands(&client->sent);
    free_errands(&client->refused);
    free(client);
}
