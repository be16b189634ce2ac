/* The canonical form of a request, which is what Signature Version 4 signs. Running out of memory
 * sticks in `out`. */
#ifndef WEIR_CLIENT_AWS_CANONICAL_H
#define WEIR_CLIENT_AWS_CANONICAL_H

#include "client/http.h"

/* S3 signs its paths by rules of its own. */
bool aws_is_s3(const char *service);

/* Appends an http or https URL with each character encoded as AWS encodes it. It means the same,
 * and what is sent is then what is signed, whether or not a server decodes it first. */
void aws_spell_url(struct buffer *out, const char *url, const char *service);

/* These take the parts of a URL that is so spelled. `query` may be NULL. */
void aws_write_path(struct buffer *out, const char *path, const char *service);
void aws_write_query(struct buffer *out, const char *query, struct buffer *scratch);

/* Fills `picked` with the headers to sign, in order. They are borrowed until one is added to the
 * request. False without memory. */
bool aws_pick_headers(struct buffer *picked, const struct http_request *request);
void aws_write_headers(struct buffer *out, const struct buffer *picked);
void aws_write_header_names(struct buffer *out, const struct buffer *picked);

#endif
