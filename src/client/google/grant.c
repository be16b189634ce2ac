#include "client/google/grant.h"

#include <inttypes.h>
#include <openssl/err.h>
#include <openssl/evp.h>

#include "base/json.h"
#include "base/text.h"
#include "io/clock.h"

#define MAX_SIGNATURE 2048 /* of the largest RSA key that OpenSSL takes */
#define IMPERSONATION_SCOPE "https://www.googleapis.com/auth/cloud-platform"

static void add_base64url(struct buffer *out, weir_bytes bytes)
{
    size_t start = out->size;
    text_base64_encode(out, bytes);
    while (out->size > start && out->data[out->size - 1] == '=') {
        out->data[--out->size] = '\0';
    }
    for (size_t i = start; i < out->size; i++) {
        if (out->data[i] == '+' || out->data[i] == '/') {
            out->data[i] = out->data[i] == '+' ? '-' : '_';
        }
    }
}

/* Appends a dot and the RS256 signature of what follows `start`. */
static void add_signature(struct buffer *out, size_t start, EVP_PKEY *key)
{
    unsigned char signature[MAX_SIGNATURE];
    size_t size = sizeof signature;
    EVP_MD_CTX *context = out->failed ? NULL : EVP_MD_CTX_new();
    if (context && EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) == 1 &&
        EVP_DigestSign(context, signature, &size, (unsigned char *)out->data + start,
                       out->size - start) == 1) {
        buffer_add_char(out, '.');
        add_base64url(out, (weir_bytes){(const char *)signature, size});
    } else {
        out->failed = true;
        ERR_clear_error();
    }
    EVP_MD_CTX_free(context);
}

static void add_jwt(struct buffer *out, const struct google_credentials *credentials,
                    struct google_purpose purpose)
{
    size_t start = out->size;
    struct buffer part = {0};
    buffer_add_text(&part, "{\"alg\":\"RS256\",\"typ\":\"JWT\"");
    if (credentials->key_id.size > 0) {
        buffer_add_text(&part, ",\"kid\":");
        json_write_string(&part, credentials->key_id);
    }
    buffer_add_char(&part, '}');
    add_base64url(out, buffer_bytes(&part));
    buffer_add_char(out, '.');

    int64_t now = clock_wall_millis() / 1000;
    buffer_consume(&part, part.size);
    buffer_add_text(&part, "{\"iss\":");
    json_write_string(&part, credentials->email);
    json_write_member(&part, purpose.scope ? "scope" : "target_audience",
                      bytes_of(purpose.scope ? purpose.scope : purpose.audience));
    buffer_format(&part,
                  ",\"aud\":\"https://oauth2.googleapis.com/token\""
                  ",\"iat\":%" PRId64 ",\"exp\":%" PRId64 "}",
                  now, now + 3600);
    add_base64url(out, buffer_bytes(&part));
    out->failed |= part.failed;
    buffer_free(&part);
    add_signature(out, start, credentials->key);
}

static void add_field(struct buffer *form, const char *name, weir_bytes value)
{
    text_add_form_field(form, bytes_of(name), value);
}

static void add_client(struct http_request *request, const struct google_credentials *credentials)
{
    struct buffer pair = {0};
    struct buffer header = {0};
    buffer_add(&pair, credentials->client_id);
    buffer_add_char(&pair, ':');
    buffer_add(&pair, credentials->client_secret);
    buffer_add_text(&header, "Basic ");
    text_base64_encode(&header, buffer_bytes(&pair));
    request->headers.failed |= pair.failed || header.failed;
    http_add_header(request, "Authorization", buffer_bytes(&header));
    buffer_free(&pair);
    buffer_free(&header);
}

static void add_user_project(struct buffer *form, weir_bytes project)
{
    struct buffer options = {0};
    buffer_add_text(&options, "{\"userProject\":");
    json_write_string(&options, project);
    buffer_add_char(&options, '}');
    add_field(form, "options", buffer_bytes(&options));
    form->failed |= options.failed;
    buffer_free(&options);
}

/* RFC 8693. */
static void write_exchange(struct http_request *request, struct buffer *form,
                           const struct google_credentials *credentials, const char *scope,
                           weir_bytes subject_token)
{
    const struct google_external *external = &credentials->external;
    add_field(form, "grant_type", bytes_of("urn:ietf:params:oauth:grant-type:token-exchange"));
    add_field(form, "requested_token_type",
              bytes_of("urn:ietf:params:oauth:token-type:access_token"));
    add_field(form, "audience", external->audience);
    add_field(form, "scope", bytes_of(external->impersonation.url ? IMPERSONATION_SCOPE : scope));
    add_field(form, "subject_token_type", external->subject_token_type);
    add_field(form, "subject_token", subject_token);
    if (credentials->client_id.size > 0) {
        add_client(request, credentials);
    } else if (external->user_project.size > 0) {
        add_user_project(form, external->user_project);
    }
}

void google_write_grant(struct http_request *request, struct buffer *body,
                        const struct google_credentials *credentials, struct google_purpose purpose,
                        weir_bytes subject_token)
{
    http_add_header(request, "Content-Type", bytes_of("application/x-www-form-urlencoded"));
    if (credentials->identity == GOOGLE_EXTERNAL) {
        write_exchange(request, body, credentials, purpose.scope, subject_token);
    } else if (credentials->identity == GOOGLE_SERVICE_ACCOUNT) {
        add_field(body, "grant_type", bytes_of("urn:ietf:params:oauth:grant-type:jwt-bearer"));
        buffer_add_text(body, "&assertion=");
        add_jwt(body, credentials, purpose);
    } else {
        add_field(body, "grant_type", bytes_of("refresh_token"));
        add_field(body, "client_id", credentials->client_id);
        add_field(body, "client_secret", credentials->client_secret);
        add_field(body, "refresh_token", credentials->refresh_token);
    }
}

void google_write_impersonation(struct http_request *request, struct buffer *body,
                                const struct google_credentials *credentials,
                                struct google_purpose purpose, weir_bytes authorization)
{
    http_add_header(request, "Content-Type", bytes_of("application/json"));
    http_add_header(request, "Authorization", authorization);
    if (credentials->quota_project) {
        http_add_header(request, "X-Goog-User-Project", bytes_of(credentials->quota_project));
    }
    if (purpose.audience) {
        buffer_add_text(body, "{\"includeEmail\":true");
        json_write_member(body, "audience", bytes_of(purpose.audience));
        buffer_add_char(body, '}');
        return;
    }
    buffer_format(body, "{\"scope\":[\"%s\"],\"lifetime\":\"%" PRId64 "s\"}", purpose.scope,
                  credentials->external.impersonation_seconds);
}
