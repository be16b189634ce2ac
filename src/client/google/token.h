/* An access token, renewed ahead of its expiry. On the loop's thread. */
#ifndef WEIR_CLIENT_GOOGLE_TOKEN_H
#define WEIR_CLIENT_GOOGLE_TOKEN_H

#include "base/log.h"
#include "client/google/credentials.h"

struct google_token {
    /* The owner fills these in. */
    const struct logger *logger;
    const char *scope;
    /* A renewal has ended. `failure` is NULL if it succeeded, and WEIR_DENIED if it is for good. */
    void (*renewed)(struct google_token *token, const weir_error *failure);

    struct google_credentials credentials;
    struct http_client *http;
    struct buffer header; /* "Bearer ..." */
    uint64_t generation;  /* counts the tokens */
    weir_time asked_at, renew_at, expires_at;
    bool renewing;
};

/* Finds the credentials. It must be closed whatever this returns. */
weir_status google_token_open(struct google_token *token, struct loop *loop, weir_error *error);
void google_token_close(struct google_token *token);

bool google_token_usable(const struct google_token *token, weir_time now);
/* Starts a renewal if one is due, which it is whenever the token is not usable. `renewed` may be
 * called before this returns. */
void google_token_tend(struct google_token *token, weir_time now);
/* The service has refused the token of that generation. */
void google_token_refused(struct google_token *token, uint64_t generation);

#endif
