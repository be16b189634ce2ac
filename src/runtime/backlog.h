/* A consumer's backlog, measured from outside a run. */
#ifndef WEIR_RUNTIME_BACKLOG_H
#define WEIR_RUNTIME_BACKLOG_H

#include "base/buffer.h"
#include "store/admin.h"

/* Appends ,"backlog":N,"oldest_age":SECONDS to an open JSON object, each null if it is not known.
 * The context's source may be NULL. Blocks. A failure is the source's, and leaves both null. */
weir_status backlog_write_json(struct buffer *out, const struct adapter_context *context,
                               const struct store_summary *summary, weir_error *error);

#endif
