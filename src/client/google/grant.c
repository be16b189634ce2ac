/* The request for an access token, for each kind of identity. */
#include <inttypes.h>
#include <openssl/err.h>
#include <openssl/evp.h>

#include "base/json.h"
#include "base/text.h"
#include "client/google/credentials.h"
#include "io/clock.h"

#define MOST_SIGNATURE 2048 /* of the largest RSA key that OpenSSL takes */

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
    unsigned char signature[MOST_SIGNATURE];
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
                    const char *scope)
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
    buffer_format(&part,
                  ",\"scope\":\"%s\",\"aud\":\"https://oauth2.googleapis.com/token\""
                  ",\"iat\":%" PRId64 ",\"exp\":%" PRId64 "}",
                  scope, now, now + 3600);
    add_base64url(out, buffer_bytes(&part));
    out->failed |= part.failed;
    buffer_free(&part);
    add_signature(out, start, credentials->key);
}

static void add_field(struct buffer *form, const char *name, weir_bytes value)
{
    buffer_format(form, "%s%s=", form->size > 0 ? "&" : "", name);
    text_percent_encode(form, value, text_is_unreserved);
}

void google_credentials_ask(const struct google_credentials *credentials, const char *scope,
                            struct http_request *request, struct buffer *form)
{
    request->url = credentials->token_url;
    if (credentials->identity == GOOGLE_SERVICE_ACCOUNT) {
        add_field(form, "grant_type", bytes_of("urn:ietf:params:oauth:grant-type:jwt-bearer"));
        buffer_add_text(form, "&assertion=");
        add_jwt(form, credentials, scope);
    } else {
        add_field(form, "grant_type", bytes_of("refresh_token"));
        add_field(form, "client_id", credentials->client_id);
        add_field(form, "client_secret", credentials->client_secret);
        add_field(form, "refresh_token", credentials->refresh_token);
    }
    http_add_header(request, "Content-Type", bytes_of("application/x-www-form-urlencoded"));
    request->body = buffer_bytes(form);
}
