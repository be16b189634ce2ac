#include "client/google/token.h"

#include "base/error.h"
#include "base/json.h"
#include "io/clock.h"

#define RENEW_AHEAD WEIR_SECONDS(225)
#define LAST_USE_AHEAD WEIR_SECONDS(10)
#define USUAL_LIFE 3600
#define LONGEST_LIFE 86400

static bool is_token(weir_bytes text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] <= ' ' || text.data[i] > '~') {
            return false;
        }
    }
    return text.size > 0;
}

static weir_status take_token(struct google_token *token, json *root, weir_error *error)
{
    weir_bytes text = json_string(json_member(root, "access_token"));
    if (!is_token(text)) {
        return error_set(error, WEIR_IO, "the reply holds no token");
    }
    struct buffer header = {0};
    buffer_format(&header, "Bearer %s", text.data);
    if (header.failed) {
        buffer_free(&header);
        return error_no_memory(error);
    }
    buffer_free(&token->header);
    token->header = header;
    token->generation++;
    int64_t seconds = json_integer(json_member(root, "expires_in"), USUAL_LIFE);
    weir_duration life = WEIR_SECONDS(MIN(MAX(seconds, 1), LONGEST_LIFE));
    token->renew_at = token->asked_at + life - MIN(RENEW_AHEAD, life / 2);
    token->expires_at = token->asked_at + life - MIN(LAST_USE_AHEAD, life / 4);
    return WEIR_OK;
}

static weir_status read_reply(struct google_token *token, const struct http_reply *reply,
                              weir_error *error)
{
    if (reply->fault != HTTP_ANSWERED) {
        return error_set(error, WEIR_IO, "%s", reply->error.message);
    }
    struct json_parser parser = {0};
    json *root;
    json_parse(&parser, buffer_bytes(&reply->body), &root, NULL);
    weir_status status;
    if (reply->status == 200) {
        status = take_token(token, root, error);
    } else {
        weir_bytes code = json_string(json_member(root, "error"));
        weir_bytes words = json_string(json_member(root, "error_description"));
        bool lasting = reply->status / 100 == 4 && reply->status != 408 && reply->status != 429;
        status = lasting ? WEIR_DENIED : WEIR_IO;
        error_format(error, status, "HTTP %d%s%.*s%s%.*s", reply->status, code.size ? " " : "",
                     BYTES_ARG(code), words.size ? ": " : "", BYTES_ARG(words));
    }
    json_parser_free(&parser);
    return status;
}

static void fail(struct google_token *token, weir_error *error)
{
    const struct google_credentials *credentials = &token->credentials;
    /* Off Google Cloud, the search for credentials ends at a metadata server that is not there. */
    bool none_found = credentials->identity == GOOGLE_METADATA && token->generation == 0;
    bool advise = error->status == WEIR_DENIED || none_found;
    error_format(error, error->status, "cannot get a Google access token %s %.150s: %s%s%s",
                 credentials->identity == GOOGLE_METADATA ? "from" : "with", credentials->origin,
                 error->message, advise ? "; " : "",
                 advise ? google_credentials_remedy(credentials) : "");
    weir_time now = clock_now();
    if (google_token_usable(token, now)) {
        log_warning(token->logger, "%s; using the old one while it lasts", error->message);
        token->renew_at = now + MAX((token->expires_at - now) / 4, WEIR_SECONDS(1));
    }
    token->renewed(token, error);
}

static void on_reply(struct http_call *call)
{
    struct google_token *token = call->owner;
    weir_error error;
    token->renewing = false;
    if (read_reply(token, &call->reply, &error) == WEIR_OK) {
        token->renewed(token, NULL);
    } else {
        fail(token, &error);
    }
}

bool google_token_usable(const struct google_token *token, weir_time now)
{
    return now < token->expires_at;
}

void google_token_tend(struct google_token *token, weir_time now)
{
    if (token->renewing || now < MIN(token->renew_at, token->expires_at)) {
        return;
    }
    struct http_call *call = http_call_new(token->http);
    if (!call) {
        weir_error error;
        error_no_memory(&error);
        fail(token, &error);
        return;
    }
    token->renewing = true;
    token->asked_at = now;
    google_credentials_ask(&token->credentials, token->scope, call);
    call->done = on_reply;
    call->owner = token;
    http_send(call);
}

void google_token_refused(struct google_token *token, uint64_t generation)
{
    if (generation == token->generation) {
        token->expires_at = 0;
    }
}

weir_status google_token_open(struct google_token *token, struct loop *loop, weir_error *error)
{
    weir_status status = google_credentials_find(&token->credentials, error);
    if (status != WEIR_OK) {
        return status;
    }
    struct http_options options = {.direct = token->credentials.direct, .most_reply = 64 * KIB};
    return http_client_new(&token->http, loop, &options, error);
}

void google_token_close(struct google_token *token)
{
    http_client_free(token->http);
    google_credentials_free(&token->credentials);
    buffer_free(&token->header);
}
