/* Application Default Credentials: finding them, and asking for a token with them. */
#ifndef WEIR_CLIENT_GOOGLE_CREDENTIALS_H
#define WEIR_CLIENT_GOOGLE_CREDENTIALS_H

#include "base/arena.h"
#include "client/http.h"

enum google_identity { GOOGLE_SERVICE_ACCOUNT, GOOGLE_USER, GOOGLE_EXTERNAL, GOOGLE_METADATA };

/* What a token is for: one of the two is set. */
struct google_purpose {
    const char *scope;    /* of an access token, for Google's own services */
    const char *audience; /* of an ID token, for a user's service */
};

struct google_endpoint {
    const char *url;
    bool direct; /* never behind a proxy */
};

/* An external account has a token from another identity provider, the subject token, which Google
 * exchanges for one of its own. */
struct google_external {
    weir_bytes audience, subject_token_type;
    weir_bytes user_project; /* a workforce pool's; may be empty */

    /* The subject token is in the file, or else at the endpoint. */
    weir_bytes file;
    struct google_endpoint endpoint;
    struct google_header {
        const char *name;
        weir_bytes value;
    } * headers;
    size_t header_count;
    weir_bytes member; /* of the JSON that holds it; empty if it is plain text */

    /* If this has a URL, the exchanged token only buys that of a service account. */
    struct google_endpoint impersonation;
    int64_t impersonation_seconds;
};

struct google_credentials {
    struct arena arena;
    enum google_identity identity;
    const char *name;                      /* for errors: whose they are */
    const char *origin;                    /* for errors: a file's path, or the metadata server */
    struct google_endpoint token_endpoint; /* the metadata server's lacks the last name */
    const char *quota_project;             /* or NULL */

    /* A service account's. */
    struct evp_pkey_st *key;
    weir_bytes key_id, email;
    /* A user's. An external account may have the client too. */
    weir_bytes client_id, client_secret, refresh_token;
    struct google_external external;
};

/* Reads variables and files, and makes no request. They must be freed whatever this returns. */
weir_status google_credentials_find(struct google_credentials *credentials, weir_error *error);
/* Reads their file again, if they came from one. While it is missing or half written, they stay as
 * they are. */
void google_credentials_reload(struct google_credentials *credentials);
void google_credentials_free(struct google_credentials *credentials);

/* What to do when they get no token. */
const char *google_credentials_remedy(const struct google_credentials *credentials);

#endif
