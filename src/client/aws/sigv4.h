/* Signature Version 4. */
#ifndef WEIR_CLIENT_AWS_SIGV4_H
#define WEIR_CLIENT_AWS_SIGV4_H

#include <openssl/types.h>

#include "client/aws/credentials.h"
#include "client/http.h"
#include "client/url.h"

/* Fill in the first two members and zero the rest. One thread at a time. */
struct aws_signer {
    const char *region, *service;

    int64_t dated_at;
    char date[sizeof "20060102T150405Z"];
    struct buffer keyed_for; /* the day and the secret that the key in `mac` was derived from */
    struct buffer text;
    struct buffer headers, pairs; /* arrays of names and values, to be sorted */
    EVP_MD *sha256;
    EVP_MD_CTX *digest;
    EVP_MAC_CTX *mac;
};

struct aws_request {
    const struct url *url;
    const char *content_type;
    const char *target; /* X-Amz-Target, or NULL */
    weir_bytes body;
};

/* Fills in `out` with a POST and its signature. `now` is in seconds since 1970. Running out
 * of memory leaves out->headers failed. */
void aws_sign(struct aws_signer *signer, const struct aws_credentials *credentials,
              const struct aws_request *request, int64_t now, struct http_request *out);
/* Signs a request that is otherwise complete: its method, URL and body, its Content-Type and its
 * X-Amz-* headers. `url` is its URL, in the spelling of aws_spell_url. */
void aws_sign_request(struct aws_signer *signer, const struct aws_credentials *credentials,
                      const struct url *url, int64_t now, struct http_request *request);
void aws_signer_free(struct aws_signer *signer);

#endif
