#include "client/aws/sigv4.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <time.h>

#include "base/text.h"

#define HASH_SIZE 32
#define DAY_SIZE 8
#define ALGORITHM "AWS4-HMAC-SHA256"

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

static bool is_kept_in_path(unsigned char c)
{
    return c == '/' || text_is_unreserved(c);
}

static void add_header_names(struct buffer *out, const char *token, const char *target)
{
    ADD(out, "content-type;host;x-amz-date", token ? ";x-amz-security-token" : "",
        target ? ";x-amz-target" : "");
}

static bool hash_request(struct aws_signer *signer, const char *token,
                         const struct aws_request *request, char *hex)
{
    if (!hash_in_hex(signer, request->body, hex)) {
        return false;
    }
    struct buffer *text = &signer->text;
    buffer_clear(text);
    buffer_add_text(text, "POST\n");
    text_percent_encode(text, bytes_of(request->url->path), is_kept_in_path);
    ADD(text, "\n\ncontent-type:", request->content_type, "\nhost:", request->url->authority,
        "\nx-amz-date:", signer->date);
    if (token) {
        ADD(text, "\nx-amz-security-token:", token);
    }
    if (request->target) {
        ADD(text, "\nx-amz-target:", request->target);
    }
    buffer_add_text(text, "\n\n");
    add_header_names(text, token, request->target);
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
                      const struct aws_request *request, int64_t now)
{
    if (!prepare(signer)) {
        return false;
    }
    set_date(signer, now);
    char day[DAY_SIZE + 1] = "";
    memcpy(day, signer->date, DAY_SIZE);
    char hex[2 * HASH_SIZE + 1];
    if (!derive_key(signer, day, credentials->secret) ||
        !hash_request(signer, credentials->token, request, hex)) {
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
    add_header_names(text, credentials->token, request->target);
    ADD(text, ", Signature=", hex);
    return !text->failed;
}

void aws_sign(struct aws_signer *signer, const struct aws_credentials *credentials,
              const struct aws_request *request, int64_t now, struct http_request *out)
{
    out->url = request->url->text;
    out->body = request->body;
    if (!authorize(signer, credentials, request, now)) {
        out->headers.failed = true;
        return;
    }
    http_add_header(out, "Host", bytes_of(request->url->authority));
    http_add_header(out, "Content-Type", bytes_of(request->content_type));
    http_add_header(out, "X-Amz-Date", bytes_of(signer->date));
    if (credentials->token) {
        http_add_header(out, "X-Amz-Security-Token", bytes_of(credentials->token));
    }
    if (request->target) {
        http_add_header(out, "X-Amz-Target", bytes_of(request->target));
    }
    http_add_header(out, "Authorization", buffer_bytes(&signer->text));
}

void aws_signer_free(struct aws_signer *signer)
{
    EVP_MAC_CTX_free(signer->mac);
    EVP_MD_CTX_free(signer->digest);
    EVP_MD_free(signer->sha256);
    buffer_free(&signer->keyed_for);
    buffer_free(&signer->text);
    *signer = (struct aws_signer){.region = signer->region, .service = signer->service};
}
