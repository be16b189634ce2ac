/* The trace context that a message came with, for a sink to pass on. Weir makes no spans. */
#ifndef WEIR_PORT_TRACE_H
#define WEIR_PORT_TRACE_H

#include "port/message.h"

enum trace_field { TRACE_PARENT, TRACE_STATE, TRACE_XRAY, TRACE_FIELD_COUNT };

/* Each field's standard name, wherever it is carried. */
extern const struct trace_name {
    const char *header;   /* in HTTP, and among a broker's headers or attributes */
    const char *variable; /* in a command's environment */
    const char *column;   /* in a table */
} trace_names[TRACE_FIELD_COUNT];

/* SQS carries X-Ray's header as a system attribute of this name. */
#define SQS_TRACE_ATTRIBUTE "AWSTraceHeader"

/* Each value is printable ASCII, borrowed from the message. Its data is NULL if the message has
 * none that is valid. */
struct trace_context {
    weir_bytes values[TRACE_FIELD_COUNT];
};

struct trace_context message_trace_context(const weir_message *message);

#endif
