/* Signatures, as the Standard Webhooks specification has them. */
#ifndef WEIR_SINK_HTTP_WEBHOOK_H
#define WEIR_SINK_HTTP_WEBHOOK_H

#include "sink/http/envelope.h"

#define WEBHOOK_SECRET_PREFIX "whsec_"

/* What is signed. */
struct webhook {
    weir_bytes id, timestamp, body;
};

/* Appends a signature for each of the secrets, which spaces separate. WEIR_INVALID, with a cause
 * that quotes none, or WEIR_NO_MEMORY. */
weir_status webhook_sign(struct buffer *out, weir_bytes secrets, const struct webhook *webhook,
                         weir_error *error);

/* Adds the three headers to a request that is otherwise finished. An id or a timestamp that the
 * user gave in a header is signed in place of Weir's own. */
weir_status webhook_add_headers(struct request_builder *builder, const struct delivery *delivery,
                                weir_bytes secrets, weir_error *error);

#endif
