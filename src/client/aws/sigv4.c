#include "client/aws/sigv4.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <time.h>

#include "base/text.h"
#include "client/aws/canonical.h"

#define HASH_SIZE 32
#define DAY_SIZE 8
#define ALGORITHM "AWS4-HMAC-SHA256"
#define PAYLOAD_HEADER "X-Amz-Content-Sha256"

/* Looking an algorithm up costs more than using it, so each is fetched once. */
static bool prepare(struct aws_signer *signer)
{
    if (signer->mac) {
        return true;
    }
    aws_signer_free(signer);
    char name[] = "SHA256";
    OSSL_PARAM digest[] = {OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, name, 0),
                           OSSL_PARAM_construct_end()};
    EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    signer->mac = hmac ? EVP_MAC_CTX_new(hmac) : NULL;
    EVP_MAC_free(hmac);
    signer->sha256 = EVP_MD_fetch(NULL, name, NULL);
    signer->digest = EVP_MD_CTX_new();
    if (!signer->mac || !signer->sha256 || !signer->digest ||
        !EVP_MAC_CTX_set_params(signer->mac, digest)) {
        aws_signer_free(signer);
        return false;
    }
    return true;
}

/* With no key, it keeps the last. */
static bool hmac(struct aws_signer *signer, weir_bytes key, weir_bytes text, unsigned char *out)
{
    size_t size;
    return EVP_MAC_init(signer->mac, (const unsigned char *)key.data, key.size, NULL) &&
           EVP_MAC_update(signer->mac, (const unsigned char *)text.data, text.size) &&
           EVP_MAC_final(signer->mac, out, &size, HASH_SIZE);
}

static bool hash_in_hex(struct aws_signer *signer, weir_bytes text, char *hex)
{
    unsigned char hash[HASH_SIZE];
    if (!EVP_DigestInit_ex(signer->digest, signer->sha256, NULL) ||
        !EVP_DigestUpdate(signer->digest, text.data, text.size) ||
        !EVP_DigestFinal_ex(signer->digest, hash, NULL)) {
        return false;
    }
    text_hex(hex, hash, sizeof hash);
    return true;
}

static void add_all(struct buffer *out, const char *const *texts)
{
    for (; *texts; texts++) {
        buffer_add_text(out, *texts);
    }
}

#define ADD(out, ...) add_all(out, (const char *const[]){__VA_ARGS__, NULL})

static bool derive_key(struct aws_signer *signer, const char *day, const char *secret)
{
    struct buffer *keyed_for = &signer->keyed_for;
    buffer_clear(&signer->text);
    ADD(&signer->text, day, "AWS4", secret);
    if (signer->text.failed) {
        return false;
    }
    if (bytes_equal(buffer_bytes(keyed_for), buffer_bytes(&signer->text))) {
        return true;
    }
    buffer_clear(keyed_for);
    unsigned char hash[HASH_SIZE];
    weir_bytes key = bytes_of(signer->text.data + DAY_SIZE);
    const char *steps[] = {day, signer->region, signer->service, "aws4_request"};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        if (!hmac(signer, key, bytes_of(steps[i]), hash)) {
            return false;
        }
        key = (weir_bytes){(const char *)hash, sizeof hash};
    }
    if (!EVP_MAC_init(signer->mac, hash, sizeof hash, NULL)) {
        return false;
    }
    buffer_add(keyed_for, buffer_bytes(&signer->text));
    return !keyed_for->failed;
}

/* The body's hash, or what a header of the caller's puts in its place. S3 and OpenSearch Serverless
 * want it in that header. */
static bool hash_payload(struct aws_signer *signer, struct http_request *request, char *hex)
{
    weir_bytes given = http_find_header(request, PAYLOAD_HEADER);
    if (given.data) {
        snprintf(hex, 2 * HASH_SIZE + 1, "%.*s", BYTES_ARG(given));
        return true;
    }
    if (!hash_in_hex(signer, request->body, hex)) {
        return false;
    }
    if (aws_is_s3(signer->service) || strcmp(signer->service, "aoss") == 0) {
        http_add_header(request, PAYLOAD_HEADER, bytes_of(hex));
    }
    return true;
}

static bool hash_request(struct aws_signer *signer, const struct url *url,
                         struct http_request *request, char *hex)
{
    if (!hash_payload(signer, request, hex) || !aws_pick_headers(&signer->headers, request)) {
        return false;
    }
    struct buffer *text = &signer->text;
    buffer_clear(text);
    ADD(text, request->method ? request->method : "POST", "\n");
    aws_write_path(text, url->path, signer->service);
    buffer_add_char(text, '\n');
    aws_write_query(text, url->query, &signer->pairs);
    buffer_add_char(text, '\n');
    aws_write_headers(text, &signer->headers);
    buffer_add_char(text, '\n');
    aws_write_header_names(text, &signer->headers);
    ADD(text, "\n", hex);
    return !text->failed && hash_in_hex(signer, buffer_bytes(text), hex);
}

static void set_date(struct aws_signer *signer, int64_t now)
{
    if (now != signer->dated_at) {
        time_t seconds = (time_t)now;
        struct tm parts = {0};
        gmtime_r(&seconds, &parts);
        strftime(signer->date, sizeof signer->date, "%Y%m%dT%H%M%SZ", &parts);
        signer->dated_at = now;
    }
}

static void add_scope(struct buffer *out, const struct aws_signer *signer, const char *day)
{
    ADD(out, day, "/", signer->region, "/", signer->service, "/aws4_request");
}

/* Leaves the value of Authorization in signer->text. */
static bool authorize(struct aws_signer *signer, const struct aws_credentials *credentials,
                      const struct url *url, struct http_request *request)
{
    char day[DAY_SIZE + 1] = "";
    memcpy(day, signer->date, DAY_SIZE);
    char hex[2 * HASH_SIZE + 1];
    if (!derive_key(signer, day, credentials->secret) || !hash_request(signer, url, request, hex)) {
        return false;
    }

    struct buffer *text = &signer->text;
    buffer_clear(text);
    ADD(text, ALGORITHM "\n", signer->date, "\n");
    add_scope(text, signer, day);
    ADD(text, "\n", hex);
    unsigned char signature[HASH_SIZE];
    if (text->failed || !hmac(signer, (weir_bytes){0}, buffer_bytes(text), signature)) {
        return false;
    }
    text_hex(hex, signature, sizeof signature);

    buffer_clear(text);
    ADD(text, ALGORITHM " Credential=", credentials->id, "/");
    add_scope(text, signer, day);
    buffer_add_text(text, ", SignedHeaders=");
    aws_write_header_names(text, &signer->headers);
    ADD(text, ", Signature=", hex);
    return !text->failed;
}

void aws_sign_request(struct aws_signer *signer, const struct aws_credentials *credentials,
                      const struct url *url, int64_t now, struct http_request *request)
{
    if (!prepare(signer)) {
        request->headers.failed = true;
        return;
    }
    set_date(signer, now);
    if (!http_has_header(request, "Host")) {
        http_add_header(request, "Host", bytes_of(url->authority));
    }
    http_add_header(request, "X-Amz-Date", bytes_of(signer->date));
    if (credentials->token) {
        http_add_header(request, "X-Amz-Security-Token", bytes_of(credentials->token));
    }
    if (!request->headers.failed && authorize(signer, credentials, url, request)) {
        http_add_header(request, "Authorization", buffer_bytes(&signer->text));
    } else {
        request->headers.failed = true;
    }
}

void aws_sign(struct aws_signer *signer, const struct aws_credentials *credentials,
              const struct aws_request *request, int64_t now, struct http_request *out)
{
    struct url url = *request->url;
    url.query = NULL; /* its text has none */
    out->url = url.text;
    out->body = request->body;
    http_add_header(out, "Content-Type", bytes_of(request->content_type));
    if (request->target) {
        http_add_header(out, "X-Amz-Target", bytes_of(request->target));
    }
    aws_sign_request(signer, credentials, &url, now, out);
}

void aws_signer_free(struct aws_signer *signer)
{
    EVP_MAC_CTX_free(signer->mac);
    EVP_MD_CTX_free(signer->digest);
    EVP_MD_free(signer->sha256);
    buffer_free(&signer->keyed_for);
    buffer_free(&signer->text);
    buffer_free(&signer->headers);
    buffer_free(&signer->pairs);
    *signer = (struct aws_signer){.region = signer->region, .service = signer->service};
}
