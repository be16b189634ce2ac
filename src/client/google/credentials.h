/* Application Default Credentials: finding them, and asking for an access token with them. */
#ifndef WEIR_CLIENT_GOOGLE_CREDENTIALS_H
#define WEIR_CLIENT_GOOGLE_CREDENTIALS_H

#include "base/arena.h"
#include "client/http.h"

enum google_identity { GOOGLE_SERVICE_ACCOUNT, GOOGLE_USER, GOOGLE_METADATA };

struct google_credentials {
    struct arena arena;
    enum google_identity identity;
    const char *name;   /* for errors: whose they are */
    const char *origin; /* for errors: a file's path, or the metadata server */
    const char *token_url;
    bool direct;               /* the token's URL is never behind a proxy */
    const char *quota_project; /* or NULL */

    /* A service account's. */
    struct evp_pkey_st *key;
    weir_bytes key_id, email;
    /* A user's. */
    weir_bytes client_id, client_secret, refresh_token;
};

/* Reads variables and files, and makes no request. They must be freed whatever this returns. */
weir_status google_credentials_find(struct google_credentials *credentials, weir_error *error);
/* Reads their file again, if they came from one. While it is missing or half written, they stay as
 * they are. */
void google_credentials_reload(struct google_credentials *credentials);
void google_credentials_free(struct google_credentials *credentials);

/* Fills in a request for a token. Its body is written to `form`. */
void google_credentials_ask(const struct google_credentials *credentials, const char *scope,
                            struct http_request *request, struct buffer *form);
/* What to do when such a request is refused. */
const char *google_credentials_remedy(const struct google_credentials *credentials);

#endif
