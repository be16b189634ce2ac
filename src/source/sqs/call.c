/* What all calls about a queue share: how a request opens, and what a failure means. */
#include "base/error.h"
#include "source/sqs/queue.h"

const struct sqs_action sqs_get_attributes = {.target = "AmazonSQS.GetQueueAttributes",
                                              .permission = "sqs:GetQueueAttributes",
                                              .doing = "read the attributes of"};
const struct sqs_action sqs_receive = {.target = "AmazonSQS.ReceiveMessage",
                                       .permission = "sqs:ReceiveMessage",
                                       .doing = "receive from"};
const struct sqs_action sqs_delete = {.target = "AmazonSQS.DeleteMessageBatch",
                                      .permission = "sqs:DeleteMessage",
                                      .doing = "delete from"};
const struct sqs_action sqs_change = {.target = "AmazonSQS.ChangeMessageVisibilityBatch",
                                      .permission = "sqs:ChangeMessageVisibility",
                                      .doing = "change visibility in"};

struct aws_call *sqs_call_new(struct sqs_queue *queue, const struct sqs_action *action)
{
    struct aws_call *call = aws_call_new(queue->client);
    if (call) {
        call->target = action->target;
        call->timeout = SQS_CALL_TIMEOUT;
        call->user = queue;
        buffer_add(&call->body, queue->request_prefix);
    }
    return call;
}

enum outcome sqs_read_reply(struct sqs_queue *queue, const struct sqs_action *action,
                            const struct aws_reply *reply, json **root, weir_error *error)
{
    const struct aws_fault *fault = &reply->fault;
    *root = NULL;
    if (fault->kind != AWS_OK) {
        sqs_explain(&queue->service, queue->address.name, action, fault, error);
        return fault->kind == AWS_UNANSWERED || fault->kind == AWS_TRANSIENT ? OUTCOME_AGAIN
                                                                             : OUTCOME_FATAL;
    }
    weir_error cause;
    weir_status status = json_parse(&queue->parser, reply->body, root, &cause);
    if (status == WEIR_NO_MEMORY) {
        error_no_memory(error);
    } else if (!json_is_object(*root)) {
        error_format(
            error, WEIR_IO, "cannot %s queue %s at %s: the reply is not a JSON object%s%s",
            action->doing, queue->address.name, queue->service.endpoint.origin,
            status == WEIR_OK ? "" : " that can be read: ", status == WEIR_OK ? "" : cause.message);
    }
    return json_is_object(*root) ? OUTCOME_DONE : OUTCOME_AGAIN;
}
