/* The SQS source. Private to this folder. */
#ifndef WEIR_SOURCE_SQS_QUEUE_H
#define WEIR_SOURCE_SQS_QUEUE_H

#include "client/sqs/service.h"
#include "port/source.h"
#include "source/sqs/decode.h"

#define SQS_MAX_LOST_RECEIVES 16

extern const struct sqs_action sqs_get_attributes, sqs_receive, sqs_delete, sqs_change;

/* A FIFO receive whose answer never came. */
struct sqs_lost_receive {
    uint64_t attempt;
    uint32_t max_messages;
    weir_time repeatable_until;
};

struct sqs_queue {
    struct source source;
    const struct adapter_context *context;
    struct aws_config config; /* its arena holds the texts below */
    struct sqs_address address;
    struct aws_service service;
    struct aws_client *client;
    weir_bytes request_prefix; /* {"QueueUrl":"..." */
    struct json_parser parser;
    struct sqs_decoder decoder;
    bool attributes_denied; /* so they are not asked for again */

    weir_duration reply_timeout; /* how long a receive may take beyond its wait */
    uint64_t attempts_id, attempts;
    struct sqs_lost_receive lost[SQS_MAX_LOST_RECEIVES];
    size_t lost_count;
};

/* A call about the queue, whose body is open for more members. NULL without memory. */
struct aws_call *sqs_call_new(struct sqs_queue *queue, const struct sqs_action *action);
/* Parses a reply into the queue's parser. If that fails, or the call did, says why and whether
 * another try may help. */
enum outcome sqs_read_reply(struct sqs_queue *queue, const struct sqs_action *action,
                            const struct aws_reply *reply, json **root, weir_error *error);

/* Finds the queue, sets the traits from its attributes, and checks what may be done to it. */
weir_status sqs_inspect(struct sqs_queue *queue, weir_error *error);

void sqs_fetch(struct source *source, struct fetch *fetch);
void sqs_cancel(struct source *source, struct fetch *fetch);
void sqs_settle(struct source *source, struct settlement *settlement);
void sqs_measure_backlog(struct source *source, struct backlog_query *query);

#endif
