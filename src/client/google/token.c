#include "client/google/token.h"

#include "base/error.h"
#include "client/google/error.h"

#define CALL_TIMEOUT WEIR_SECONDS(15)
#define MAX_REPLY (64 * KIB)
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
    int64_t seconds = json_integer(json_member(root, "expires_in"), USUAL_LIFE);
    token->life = WEIR_SECONDS(MIN(MAX(seconds, 1), LONGEST_LIFE));
    token->header = arena_format(&token->arena, "Bearer %s", text.data);
    return token->header.data ? WEIR_OK : error_no_memory(error);
}

/* A token service can report a fault of its own with the status 400. */
static bool may_pass(const struct google_error *error)
{
    static const char *const words[] = {"internal_failure", "server_error",
                                        "temporarily_unavailable"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (bytes_is(error->code, words[i]) || bytes_is(error->message, words[i])) {
            return true;
        }
    }
    return error->status / 100 != 4 || error->status == 408 || error->status == 429;
}

/* WEIR_DENIED if it is for good. */
static weir_status read_refusal(const struct http_reply *reply, bool quote_text, weir_error *error)
{
    struct json_parser parser = {0};
    struct google_error cause = google_error_read(reply, &parser);
    weir_bytes text = bytes_trim(buffer_bytes(&reply->body));
    if (quote_text && !cause.code.data && !cause.message.data && !after_prefix(text.data, "<")) {
        cause.message = text;
    }
    weir_status status =
        google_error_describe(&cause, may_pass(&cause) ? WEIR_IO : WEIR_DENIED, error);
    json_parser_free(&parser);
    return status;
}

static weir_status read_reply(struct google_token *token, const struct http_reply *reply,
                              bool quote_text, weir_error *error)
{
    if (reply->fault != HTTP_ANSWERED) {
        return error_set(error, WEIR_IO, "%s", reply->error.message);
    }
    if (reply->status != 200) {
        return read_refusal(reply, quote_text, error);
    }
    struct json_parser parser = {0};
    json *root;
    json_parse(&parser, buffer_bytes(&reply->body), &root, NULL);
    weir_status status = take_token(token, root, error);
    json_parser_free(&parser);
    return status;
}

static weir_status name_owner(struct google_token *token,
                              const struct google_credentials *credentials, weir_error *error)
{
    token->identity = arena_copy(&token->arena, bytes_of(credentials->name)).data;
    if (credentials->quota_project) {
        token->quota_project = arena_copy(&token->arena, bytes_of(credentials->quota_project)).data;
    }
    bool copied = token->identity && (token->quota_project || !credentials->quota_project);
    return copied ? WEIR_OK : error_no_memory(error);
}

static weir_status ask_metadata_server(struct google_token *token,
                                       const struct google_credentials *credentials,
                                       const atomic_bool *closing, weir_error *error)
{
    struct http_options options = {.direct = true, .most_reply = MAX_REPLY};
    struct http_request request = {
        .method = "GET", .url = credentials->token_url, .timeout = CALL_TIMEOUT};
    http_add_header(&request, "Metadata-Flavor", bytes_of("Google"));
    struct http_reply reply;
    http_exchange(&options, &request, closing, &reply);
    weir_status status = read_reply(token, &reply, true, error);
    buffer_free(&reply.body);
    if (status == WEIR_OK) {
        return WEIR_OK;
    }
    /* Off Google Cloud, the search for credentials ends at a name that has no address. */
    bool advise = reply.unresolved || reply.status == 404;
    if (status == WEIR_IO && !reply.unresolved) {
        status = WEIR_TIMEOUT;
    }
    return error_set(
        error, status, "cannot get a Google access token from the metadata server: %s%s%s",
        error->message, advise ? "; " : "", advise ? google_credentials_remedy(credentials) : "");
}

static weir_status ask_token_service(struct google_token *token,
                                     const struct google_credentials *credentials,
                                     const char *scope, const atomic_bool *closing,
                                     weir_error *error)
{
    struct http_options options = {.direct = credentials->direct, .most_reply = MAX_REPLY};
    struct http_request request = {.timeout = CALL_TIMEOUT};
    struct buffer form = {0};
    struct http_reply reply;
    google_credentials_ask(credentials, scope, &request, &form);
    request.headers.failed |= form.failed;
    http_exchange(&options, &request, closing, &reply);
    weir_status status = read_reply(token, &reply, false, error);
    buffer_free(&form);
    buffer_free(&reply.body);
    if (status == WEIR_OK) {
        return WEIR_OK;
    }
    bool advise = status == WEIR_DENIED;
    return error_set(error, status, "cannot get a Google access token with %.150s: %s%s%s",
                     credentials->origin, error->message, advise ? "; " : "",
                     advise ? google_credentials_remedy(credentials) : "");
}

weir_status google_token_fetch(struct google_token *token,
                               const struct google_credentials *credentials, const char *scope,
                               const atomic_bool *closing, weir_error *error)
{
    weir_status status = credentials->identity == GOOGLE_METADATA
                             ? ask_metadata_server(token, credentials, closing, error)
                             : ask_token_service(token, credentials, scope, closing, error);
    return status == WEIR_OK ? name_owner(token, credentials, error) : status;
}

void google_token_free(struct google_token *token)
{
    arena_free(&token->arena);
    *token = (struct google_token){0};
}
