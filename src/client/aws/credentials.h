/* A key to sign with. */
#ifndef WEIR_CLIENT_AWS_CREDENTIALS_H
#define WEIR_CLIENT_AWS_CREDENTIALS_H

#include "base/arena.h"

/* Zeroed credentials are empty. Each part is safe to put in a header. */
struct aws_credentials {
    struct arena arena;
    const char *id, *secret;
    const char *token;  /* NULL for a long-term key */
    int64_t expires_at; /* seconds since 1970 on AWS's clock, or 0 */
    const char *origin; /* for errors: "the environment", "profile \"ci\"" */
};

/* As a provider gives them: any may be missing, or have blanks around it. */
struct aws_credential_texts {
    weir_bytes id, secret, token, expiration;
};

/* Checks and copies them, in place of what was there. */
weir_status aws_credentials_set(struct aws_credentials *credentials, const char *origin,
                                struct aws_credential_texts texts, weir_error *error);
/* From the JSON object that a credential_process, a container or an instance gives. */
weir_status aws_credentials_from_json(struct aws_credentials *credentials, const char *origin,
                                      weir_bytes text, weir_error *error);
bool aws_credentials_equal(const struct aws_credentials *a, const struct aws_credentials *b);
void aws_credentials_free(struct aws_credentials *credentials);

/* How long to use them before asking for new ones. `now` is in seconds on AWS's clock. */
weir_duration aws_credentials_fresh_for(const struct aws_credentials *credentials, int64_t now);

#endif
