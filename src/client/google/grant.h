/* The requests for a token. Private to the Google client. Each function adds its headers to
 * the request and writes its body; running out of memory sticks in those buffers. */
#ifndef WEIR_CLIENT_GOOGLE_GRANT_H
#define WEIR_CLIENT_GOOGLE_GRANT_H

#include "client/google/credentials.h"

/* For the token endpoint. Only an external account has a subject token. */
void google_write_grant(struct http_request *request, struct buffer *body,
                        const struct google_credentials *credentials, struct google_purpose purpose,
                        weir_bytes subject_token);
/* For an external account's service account. `authorization` has the exchanged token. */
void google_write_impersonation(struct http_request *request, struct buffer *body,
                                const struct google_credentials *credentials,
                                struct google_purpose purpose, weir_bytes authorization);

#endif
