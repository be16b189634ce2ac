#include "client/google/client.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "client/credential_cache.h"
#include "client/google/error.h"
#include "client/google/token.h"

#define MAX_REFUSALS 2 /* of a call's token, each followed by a new one */

struct google_client {
    struct http_client *http;
    struct list calls;   /* all but those... */
    struct list waiting; /* ...that wait for a token */

    const char *scope;
    struct credential_cache *cache; /* NULL if the calls are anonymous */
    struct google_token token;
    uint64_t generation; /* counts the tokens */
    /* The fetch's, while it runs. */
    struct google_credentials credentials;
    struct google_token fetched;
};

static void fail(struct google_call *call, enum google_result result, const weir_error *error)
{
    struct google_reply reply = {
        .result = result,
        .fault = HTTP_UNSENT,
        .awaits_metadata = error->status == WEIR_TIMEOUT,
        .error = *error,
    };
    call->done(call, &reply);
}

/* Without Google's own error in it, a refusal is a proxy's, and says nothing of the resource. */
static enum google_result classify(int status, bool googles)
{
    switch (googles ? status : 0) {
    case 400:
        return GOOGLE_INVALID;
    case 401:
        return GOOGLE_UNIDENTIFIED;
    case 403:
        return GOOGLE_DENIED;
    case 404:
        return GOOGLE_NOT_FOUND;
    case 504:
        return GOOGLE_DEADLINE;
    default:
        return GOOGLE_TRANSIENT;
    }
}

static enum google_denial denial_of(weir_bytes reason)
{
    if (reason.size == 0 || bytes_is(reason, "IAM_PERMISSION_DENIED")) {
        return GOOGLE_BY_ROLE;
    }
    if (bytes_is(reason, "ACCESS_TOKEN_SCOPE_INSUFFICIENT")) {
        return GOOGLE_BY_SCOPE;
    }
    return bytes_is(reason, "USER_PROJECT_DENIED") ? GOOGLE_BY_QUOTA_PROJECT : GOOGLE_BY_OTHER;
}

static void read_refusal(struct google_reply *reply, const struct http_reply *http,
                         struct json_parser *parser)
{
    struct google_error cause = google_error_read(http, parser);
    reply->result = classify(cause.status, cause.from_api);
    reply->denial = denial_of(cause.reason);
    reply->details = cause.details;
    google_error_describe(&cause, WEIR_IO, &reply->error);
}

static void submit(struct google_call *call);

static void on_reply(struct http_call *http)
{
    struct google_call *call = http->user;
    if (!call) {
        return;
    }
    call->http = NULL;
    struct google_client *client = call->client;
    int status = http->reply.status;
    if (status == 401 && client->cache && call->refusals++ < MAX_REFUSALS) {
        if (call->generation == client->generation) {
            credential_cache_invalidate(client->cache);
        }
        submit(call);
        return;
    }
    struct json_parser parser = {0};
    struct google_reply reply = {.fault = http->reply.fault,
                                 .body = buffer_bytes(&http->reply.body)};
    if (reply.fault != HTTP_ANSWERED) {
        bool silent = reply.fault == HTTP_TIMED_OUT && status == 0;
        reply.result = silent ? GOOGLE_DEADLINE : GOOGLE_TRANSIENT;
        reply.error = http->reply.error;
    } else if (status != 200) {
        read_refusal(&reply, &http->reply, &parser);
    }
    call->done(call, &reply);
    json_parser_free(&parser);
}

static void transmit(struct google_call *call)
{
    struct google_client *client = call->client;
    struct http_call *http = call->body.failed ? NULL : http_call_new(client->http);
    if (!http) {
        weir_error error;
        error_no_memory(&error);
        fail(call, GOOGLE_TRANSIENT, &error);
        return;
    }
    struct http_request *request = &http->request;
    request->method = call->body.size > 0 ? "POST" : "GET";
    request->url = call->url;
    request->body = buffer_bytes(&call->body);
    request->timeout = call->timeout;
    if (call->body.size > 0) {
        http_add_header(request, "Content-Type", bytes_of("application/json"));
    }
    if (call->server_timeout > 0) {
        char seconds[24];
        snprintf(seconds, sizeof seconds, "%" PRId64,
                 (call->server_timeout - 1) / WEIR_SECONDS(1) + 1);
        http_add_header(request, "X-Server-Timeout", bytes_of(seconds));
    }
    if (client->cache) {
        http_add_header(request, "Authorization", client->token.header);
    }
    if (client->token.quota_project) {
        http_add_header(request, "X-Goog-User-Project", bytes_of(client->token.quota_project));
    }
    call->generation = client->generation;
    call->http = http;
    http->done = on_reply;
    http->user = call;
    http_send(http);
}

static weir_status fetch_token(void *user, const atomic_bool *closing, weir_error *error)
{
    struct google_client *client = user;
    google_credentials_reload(&client->credentials);
    google_token_free(&client->fetched);
    return google_token_fetch(&client->fetched, &client->credentials,
                              (struct google_purpose){.scope = client->scope}, closing, error);
}

static struct credential_life adopt_token(void *user)
{
    struct google_client *client = user;
    google_token_free(&client->token);
    client->token = client->fetched;
    client->fetched = (struct google_token){0};
    client->generation++;
    return credential_life_of_token(client->token.life);
}

static void on_refreshed(void *user, const weir_error *failure)
{
    struct google_client *client = user;
    /* Only those that wait now: a `done` may send its call again. */
    for (size_t left = client->waiting.count; left > 0 && client->waiting.first; left--) {
        struct google_call *call = LIST_FIRST_OF(&client->waiting, struct google_call, link);
        list_move(&client->calls, &call->link);
        if (failure) {
            fail(call, failure->status == WEIR_DENIED ? GOOGLE_UNIDENTIFIED : GOOGLE_TRANSIENT,
                 failure);
        } else {
            transmit(call);
        }
    }
}

static void submit(struct google_call *call)
{
    struct google_client *client = call->client;
    if (!client->cache || credential_cache_is_usable(client->cache)) {
        transmit(call);
        return;
    }
    list_move(&client->waiting, &call->link);
    credential_cache_refresh(client->cache);
}

void google_send(struct google_call *call)
{
    assert(!call->http); /* one send at a time */
    call->refusals = 0;
    submit(call);
}

void *google_call_new(struct google_client *client, size_t size)
{
    struct google_call *call = calloc(1, size);
    if (call) {
        call->client = client;
        list_append(&client->calls, &call->link);
    }
    return call;
}

void google_call_free(struct google_call *call)
{
    if (call->http) {
        call->http->user = NULL;
        http_cancel(call->http);
    }
    list_remove(&call->link);
    buffer_free(&call->body);
    free(call);
}

static weir_status find_credentials(struct google_client *client, struct loop *loop,
                                    const struct logger *logger, weir_error *error)
{
    static const struct credential_provider provider = {
        .name = "the Google credentials",
        .fetch = fetch_token,
        .adopt = adopt_token,
        .refreshed = on_refreshed,
    };
    client->cache = credential_cache_new(loop, logger, &provider, client);
    if (!client->cache) {
        return error_no_memory(error);
    }
    weir_status status = google_credentials_find(&client->credentials, error);
    if (status == WEIR_DENIED && !client->credentials.origin) {
        return error_set(error, status, "%s; for an emulator, set PUBSUB_EMULATOR_HOST",
                         error->message);
    }
    return status;
}

weir_status google_client_new(struct google_client **out, struct loop *loop,
                              const struct google_options *options, weir_error *error)
{
    struct google_client *client = malloc(sizeof *client);
    if (!client) {
        return error_no_memory(error);
    }
    *client = (struct google_client){.scope = options->scope};
    weir_status status =
        client->scope ? find_credentials(client, loop, options->logger, error) : WEIR_OK;
    if (status == WEIR_OK) {
        status = http_client_new(&client->http, loop, &options->http, error);
    }
    if (status == WEIR_OK) {
        *out = client;
    } else {
        google_client_free(client);
    }
    return status;
}

void google_client_free(struct google_client *client)
{
    if (!client) {
        return;
    }
    LIST_EACH (call, &client->calls, struct google_call, link) {
        google_call_free(call);
    }
    LIST_EACH (call, &client->waiting, struct google_call, link) {
        google_call_free(call);
    }
    http_client_free(client->http);
    credential_cache_free(client->cache);
    google_credentials_free(&client->credentials);
    google_token_free(&client->token);
    google_token_free(&client->fetched);
    free(client);
}

const char *google_client_identity(const struct google_client *client)
{
    return client->token.identity ? client->token.identity : "the caller";
}
