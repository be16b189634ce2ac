/* A record's attributes as the properties and headers of an AMQP message. */
#ifndef WEIR_SINK_PUBLISH_RABBITMQ_RECORD_H
#define WEIR_SINK_PUBLISH_RABBITMQ_RECORD_H

#include "client/rabbitmq/connection.h"
#include "sink/publish/publisher.h"

/* For broker_kind. */
const char *rabbitmq_adapt(struct record *record);
/* In its publication's arena. NULL without memory. */
amqp_basic_properties_t *rabbitmq_make_properties(struct record *record);
/* The most that the frame which holds them can take. */
size_t rabbitmq_header_size(const struct record *record);
/* The header ID_ATTRIBUTE; empty if there is none. */
weir_bytes rabbitmq_id_in(const amqp_basic_properties_t *properties);

#endif
