/* One call gets a token from the metadata server, or for a key or a user. An external account takes
 * up to three: for its subject token, for the exchange, and for a service account's token. */
#include "client/google/token.h"

#include <curl/curl.h>

#include "base/error.h"
#include "base/text.h"
#include "client/google/error.h"
#include "client/google/grant.h"
#include "client/timestamp.h"
#include "io/clock.h"
#include "io/system.h"

#define CALL_TIMEOUT WEIR_SECONDS(15)
#define MAX_REPLY MIB /* a subject token may be a SAML assertion */
#define USUAL_LIFE 3600
#define MAX_LIFE 86400

struct token_fetch {
    const struct google_credentials *credentials;
    const char *scope;
    const atomic_bool *closing;
    struct google_token *token;
    weir_error *error;
    const char *remedy; /* for the error, or NULL */

    /* Of the present call. */
    struct http_request request;
    struct buffer body;
    struct http_reply reply;
    struct json_parser parser;
};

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

/* Plain text is quoted only from the metadata server, which was sent no secret that it could echo.
 */
static weir_status read_refusal(struct token_fetch *fetch)
{
    struct google_error cause = google_error_read(&fetch->reply, &fetch->parser);
    weir_bytes text = bytes_trim(buffer_bytes(&fetch->reply.body));
    bool plain = cause.code.size == 0 && cause.message.size == 0 && !after_prefix(text.data, "<");
    if (plain && fetch->credentials->identity == GOOGLE_METADATA) {
        cause.message = text;
    }
    return google_error_describe(&cause, may_pass(&cause) ? WEIR_IO : WEIR_DENIED, fetch->error);
}

/* Sends the request, as a GET if it has no body. WEIR_OK for the status 200. */
static weir_status call(struct token_fetch *fetch, struct google_endpoint endpoint)
{
    struct http_options options = {.direct = endpoint.direct, .max_reply = MAX_REPLY};
    struct http_request *request = &fetch->request;
    request->method = fetch->body.size > 0 ? "POST" : "GET";
    request->url = endpoint.url;
    request->body = buffer_bytes(&fetch->body);
    request->timeout = CALL_TIMEOUT;
    request->headers.failed |= fetch->body.failed;
    buffer_free(&fetch->reply.body);
    weir_status status = http_exchange(&options, request, fetch->closing, &fetch->reply);
    buffer_clear(&fetch->body);
    if (status != WEIR_OK) {
        return error_set(fetch->error, WEIR_IO, "%s", fetch->reply.error.message);
    }
    return fetch->reply.status == 200 ? WEIR_OK : read_refusal(fetch);
}

/* NULL if it is not JSON. */
static json *parse(struct token_fetch *fetch, weir_bytes text)
{
    json *root;
    json_parse(&fetch->parser, text, &root, NULL);
    return root;
}

static bool is_token(weir_bytes text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] <= ' ' || text.data[i] > '~') {
            return false;
        }
    }
    return text.size > 0;
}

static weir_status set_token(struct token_fetch *fetch, weir_bytes text, int64_t seconds)
{
    struct google_token *token = fetch->token;
    if (!is_token(text)) {
        return error_set(fetch->error, WEIR_IO, "the reply holds no token");
    }
    token->life = WEIR_SECONDS(MIN(MAX(seconds, 1), MAX_LIFE));
    token->header = arena_format(&token->arena, "Bearer %s", text.data);
    return token->header.data ? WEIR_OK : error_no_memory(fetch->error);
}

static weir_status call_token_endpoint(struct token_fetch *fetch)
{
    weir_status status = call(fetch, fetch->credentials->token_endpoint);
    if (status != WEIR_OK) {
        return status;
    }
    json *root = parse(fetch, buffer_bytes(&fetch->reply.body));
    return set_token(fetch, json_string(json_member(root, "access_token")),
                     json_integer(json_member(root, "expires_in"), USUAL_LIFE));
}

static weir_status ask_metadata_server(struct token_fetch *fetch)
{
    http_add_header(&fetch->request, "Metadata-Flavor", bytes_of("Google"));
    weir_status status = call_token_endpoint(fetch);
    /* Off Google Cloud, the search for credentials ends at a name that has no address. */
    if (fetch->reply.unresolved || fetch->reply.status == 404) {
        fetch->remedy = google_credentials_remedy(fetch->credentials);
        return status;
    }
    return status == WEIR_IO ? WEIR_TIMEOUT : status;
}

static weir_status ask_for_grant(struct token_fetch *fetch, weir_bytes subject_token)
{
    google_write_grant(&fetch->request, &fetch->body, fetch->credentials, fetch->scope,
                       subject_token);
    weir_status status = call_token_endpoint(fetch);
    if (status == WEIR_DENIED) {
        fetch->remedy = google_credentials_remedy(fetch->credentials);
    }
    return status;
}

/* Leaves the text in the reply's body. The file is read each time, since the platform replaces it;
 * one that cannot be read may be there the next time. */
static weir_status read_subject_source(struct token_fetch *fetch)
{
    const struct google_external *external = &fetch->credentials->external;
    if (external->file.data) {
        weir_status status =
            system_read_file(external->file.data, MAX_REPLY, &fetch->reply.body, fetch->error);
        return status == WEIR_OK ? WEIR_OK : WEIR_IO;
    }
    for (size_t i = 0; i < external->header_count; i++) {
        http_add_header(&fetch->request, external->headers[i].name, external->headers[i].value);
    }
    return call(fetch, external->endpoint);
}

/* The token is borrowed until the next call. */
static weir_status get_subject_token(struct token_fetch *fetch, weir_bytes *token)
{
    weir_status status = read_subject_source(fetch);
    if (status != WEIR_OK) {
        return error_set(fetch->error, status, "its credential_source failed: %s",
                         fetch->error->message);
    }
    const char *member = fetch->credentials->external.member.data;
    *token = bytes_trim(text_without_bom(buffer_bytes(&fetch->reply.body)));
    if (!member) {
        return token->size > 0 ? WEIR_OK
                               : error_set(fetch->error, WEIR_IO, "its credential_source is empty");
    }
    *token = json_string(json_member(parse(fetch, *token), member));
    if (token->size == 0) {
        return error_set(fetch->error, WEIR_IO,
                         "its credential_source is not JSON with a string \"%s\"", member);
    }
    return WEIR_OK;
}

/* By the server's clock, if it tells, since ours may be wrong. */
static int64_t seconds_until(const struct http_reply *reply, const char *time, int64_t otherwise)
{
    int64_t now = curl_getdate(reply->date, NULL);
    if (now <= 0) {
        now = clock_wall_millis() / 1000;
    }
    int64_t left = time ? timestamp_parse(time) / 1000 - now : 0;
    return left > 0 ? left : otherwise;
}

static weir_status impersonate(struct token_fetch *fetch)
{
    const struct google_credentials *credentials = fetch->credentials;
    google_write_impersonation(&fetch->request, &fetch->body, credentials, fetch->scope,
                               fetch->token->header);
    weir_status status = call(fetch, credentials->external.impersonation);
    if (status != WEIR_OK) {
        if (strstr(fetch->error->message, "iam.serviceAccounts.getAccessToken")) {
            fetch->remedy = "grant the federated identity roles/iam.workloadIdentityUser on it";
        }
        return error_set(fetch->error, status, "cannot impersonate %s: %s", credentials->name,
                         fetch->error->message);
    }
    json *root = parse(fetch, buffer_bytes(&fetch->reply.body));
    const char *expiry = json_string(json_member(root, "expireTime")).data;
    return set_token(
        fetch, json_string(json_member(root, "accessToken")),
        seconds_until(&fetch->reply, expiry, credentials->external.impersonation_seconds));
}

static weir_status ask_as_external_account(struct token_fetch *fetch)
{
    weir_bytes subject_token;
    weir_status status = get_subject_token(fetch, &subject_token);
    if (status == WEIR_OK) {
        status = ask_for_grant(fetch, subject_token);
    }
    if (status == WEIR_OK && fetch->credentials->external.impersonation.url) {
        status = impersonate(fetch);
    }
    return status;
}

static weir_status ask(struct token_fetch *fetch)
{
    switch (fetch->credentials->identity) {
    case GOOGLE_METADATA:
        return ask_metadata_server(fetch);
    case GOOGLE_EXTERNAL:
        return ask_as_external_account(fetch);
    default:
        return ask_for_grant(fetch, (weir_bytes){0});
    }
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

weir_status google_token_fetch(struct google_token *token,
                               const struct google_credentials *credentials, const char *scope,
                               const atomic_bool *closing, weir_error *error)
{
    struct token_fetch fetch = {
        .credentials = credentials,
        .scope = scope,
        .closing = closing,
        .token = token,
        .error = error,
    };
    weir_status status = ask(&fetch);
    buffer_free(&fetch.body);
    buffer_free(&fetch.reply.body);
    json_parser_free(&fetch.parser);
    if (status == WEIR_OK) {
        return name_owner(token, credentials, error);
    }
    return error_set(error, status, "cannot get a Google access token %s %.150s: %s%s%s",
                     credentials->identity == GOOGLE_METADATA ? "from" : "with",
                     credentials->origin, error->message, fetch.remedy ? "; " : "",
                     fetch.remedy ? fetch.remedy : "");
}

void google_token_free(struct google_token *token)
{
    arena_free(&token->arena);
    *token = (struct google_token){0};
}
