/* Handing a record to librdkafka, and what its failure means. */
#ifndef WEIR_SINK_PUBLISH_KAFKA_RECORD_H
#define WEIR_SINK_PUBLISH_KAFKA_RECORD_H

#include "client/kafka/client.h"
#include "sink/publish/publisher.h"

/* Unless it fails, a delivery report follows, whose `_private` is the record. */
rd_kafka_resp_err_t kafka_produce(rd_kafka_t *handle, struct record *record);

/* 0 if the record only has to be sent again. WEIR_REJECT is for one of those that went together. */
weir_verdict kafka_verdict_of(rd_kafka_resp_err_t code);
void kafka_explain(const char *topic, rd_kafka_resp_err_t code, weir_error *error);

#endif
