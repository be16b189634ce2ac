#include "client/aws/client.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/units.h"
#include "client/aws/chain.h"
#include "client/aws/sigv4.h"
#include "client/credential_cache.h"

struct aws_client {
    struct aws_service service;
    struct http_client *http;
    const struct logger *logger;
    struct aws_signer signer;
    struct list idle, sent;
    struct list refused;  /* waiting to hear if there are other credentials */
    _Atomic int64_t skew; /* as in aws_now; a fetch reads it */

    struct credential_cache *cache;
    struct aws_credentials credentials;
    uint64_t generation; /* counts their changes */
    bool replaceable;    /* they come from anywhere but the environment, which cannot change */
    /* The fetch's, while it runs. */
    struct aws_search search;
    struct aws_credentials found;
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

static void finish_refused(struct inquiry *inquiry)
{
    const struct aws_client *client = inquiry->client;
    struct aws_fault *fault = &inquiry->reply.fault;
    bool expired = fault->kind == AWS_EXPIRED;
    error_format(&fault->error, WEIR_DENIED, "the AWS credentials from %s %s (%s)",
                 client->credentials.origin,
                 expired ? "have expired; renew them"
                         : "were refused; check the key, its secret and any session token",
                 fault->error.message);
    if (expired && client->replaceable) {
        fault->kind = AWS_PASSING;
    }
    finish(inquiry, bytes_of(""));
}

static weir_status fetch_credentials(void *user, const atomic_bool *closing, weir_error *error)
{
    struct aws_client *client = user;
    client->search.closing = closing;
    client->search.skew = client->skew;
    return aws_find_credentials(&client->search, &client->found, error);
}

/* Credentials stay in use until new ones come, even past their time: AWS is the judge. */
static struct credential_life adopt_credentials(void *user)
{
    struct aws_client *client = user;
    bool first = client->generation == 0;
    if (!aws_credentials_equal(&client->credentials, &client->found)) {
        log_debug(client->logger, "took AWS credentials from %s", client->found.origin);
        client->generation++;
    }
    aws_credentials_free(&client->credentials);
    client->credentials = client->found;
    client->found = (struct aws_credentials){0};
    client->replaceable = client->search.provider != AWS_ENVIRONMENT;
    if (first) {
        client->skew = client->search.skew; /* STS may have corrected it */
    }
    return (struct credential_life){
        .fresh_for = aws_credentials_fresh_for(&client->credentials, aws_now(client->skew)),
        .usable_for = WEIR_FOREVER,
    };
}

static void on_refreshed(void *user, const weir_error *failure)
{
    struct aws_client *client = user;
    struct list *refused = &client->refused;
    while (refused->first) {
        struct inquiry *inquiry = LIST_SHIFT(refused, struct inquiry, link);
        if (failure) {
            finish_unsent(inquiry, failure->status, failure->message);
        } else if (inquiry->generation != client->generation) {
            aws_send(&inquiry->call);
        } else {
            finish_refused(inquiry);
        }
    }
}

static bool retime(struct inquiry *inquiry, const char *date)
{
    struct aws_client *client = inquiry->client;
    int64_t skew = client->skew;
    if (inquiry->retimed || !aws_correct_skew(&skew, inquiry->signed_at, date)) {
        return false;
    }
    if (llabs(skew - client->skew) > 60) {
        log_warning(client->logger, "this machine's clock is %lld s %s AWS's; signing by AWS's",
                    llabs(skew), skew > 0 ? "behind" : "ahead of");
    }
    client->skew = skew;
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
               inquiry->generation != client->generation) {
        aws_send(&inquiry->call);
    } else if (inquiry->rekeyed || !client->replaceable) {
        finish_refused(inquiry);
    } else {
        inquiry->rekeyed = true;
        list_move(&client->refused, &inquiry->link);
        credential_cache_refresh(client->cache);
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
    inquiry->signed_at = aws_now(client->skew);
    inquiry->generation = client->generation;
    struct aws_request request = {&client->service.endpoint, "application/x-amz-json-1.0",
                                  call->target, buffer_bytes(&call->body)};
    aws_sign(&client->signer, &client->credentials, &request, inquiry->signed_at, &http->request);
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

static weir_status load_credentials(struct aws_client *client, struct loop *loop, weir_error *error)
{
    static const struct credential_provider provider = {
        .name = "the AWS credentials",
        .fetch = fetch_credentials,
        .adopt = adopt_credentials,
        .refreshed = on_refreshed,
    };
    client->cache = credential_cache_new(loop, client->logger, &provider, client);
    if (!client->cache) {
        return error_no_memory(error);
    }
    return credential_cache_load(client->cache, error);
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
        .logger = logger,
        .search = {.region = service->region},
        .signer = {.region = service->region, .service = service->name},
    };
    struct http_options options = {.ca_file = service->ca_file,
                                   .direct = service->endpoint.loopback,
                                   .most_reply = service->most_reply};
    weir_status status = http_client_new(&client->http, loop, &options, error);
    if (status == WEIR_OK) {
        status = load_credentials(client, loop, error);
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
    credential_cache_free(client->cache);
    aws_credentials_free(&client->credentials);
    aws_credentials_free(&client->found);
    aws_signer_free(&client->signer);
    http_client_free(client->http);
    free_inquiries(&client->idle);
    free_inquiries(&client->sent);
    free_inquiries(&client->refused);
    free(client);
}
