/* An access token or an ID token, and getting one. */
#ifndef WEIR_CLIENT_GOOGLE_TOKEN_H
#define WEIR_CLIENT_GOOGLE_TOKEN_H

#include "client/google/credentials.h"

/* A zeroed token is empty. */
struct google_token {
    struct arena arena;
    weir_bytes header; /* "Bearer ..." */
    weir_duration life;
    const char *identity;      /* whose it is, for an error */
    const char *quota_project; /* or NULL */
};

/* Blocks, on any thread, until *closing is set. Fills an empty token, which must be freed whatever
 * this returns. WEIR_DENIED if asking again will not help; WEIR_TIMEOUT if the metadata server has
 * an address but does not serve, as on a pod that has just started. */
weir_status google_token_fetch(struct google_token *token,
                               const struct google_credentials *credentials,
                               struct google_purpose purpose, const atomic_bool *closing,
                               weir_error *error);
void google_token_free(struct google_token *token);

#endif
