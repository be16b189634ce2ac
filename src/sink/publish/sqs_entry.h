/* A record as an entry of SQS's SendMessageBatch. */
#ifndef WEIR_SINK_PUBLISH_SQS_ENTRY_H
#define WEIR_SINK_PUBLISH_SQS_ENTRY_H

#include "sink/publish/publisher.h"

/* Of one message, and of all those in a call. */
#define SQS_MAX_BYTES MIB

/* For broker_kind. */
const char *sqs_adapt(struct record *record);
/* As SQS counts it. */
size_t sqs_entry_size(const struct record *record);
/* Its Id is the record's index in its publication. */
void sqs_entry_write(struct buffer *out, struct record *record);

#endif
