/* What all calls about a queue share: how a request opens, and what a failure means. */
#include "base/error.h"
#include "source/sqs/queue.h"

const struct sqs_action sqs_get_url = {
    .target = "AmazonSQS.GetQueueUrl", .permission = "sqs:GetQueueUrl", .doing = "look up"};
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

bool sqs_is_missing(const struct aws_fault *fault)
{
    return strcmp(fault->code, "QueueDoesNotExist") == 0 ||
           strcmp(fault->code, "NonExistentQueue") == 0;
}

static void explain(const struct sqs_queue *queue, const struct sqs_action *action,
                    const struct aws_fault *fault, weir_error *error)
{
    const char *name = queue->address.name;
    const char *cause = fault->error.message;
    if (sqs_is_missing(fault)) {
        error_format(error, WEIR_NOT_FOUND,
                     "there is no queue %s in %s at %s, or these credentials lack %s on it; check "
                     "its name, region and account",
                     name, queue->service.region, queue->service.endpoint.origin,
                     action->permission);
    } else if (fault->explicit_deny) {
        error_format(error, WEIR_DENIED, "cannot %s queue %s: %s", action->doing, name, cause);
    } else if (fault->kind == AWS_DENIED) {
        error_format(error, WEIR_DENIED, "cannot %s queue %s: allow %s on it (%s)", action->doing,
                     name, action->permission, cause);
    } else if (after_prefix(fault->code, "Kms") && !strstr(fault->code, "Throttl")) {
        error_format(error, WEIR_DENIED,
                     "cannot %s queue %s: its KMS key must be enabled, and allow kms:Decrypt (%s)",
                     action->doing, name, cause);
    } else {
        error_format(error, fault->error.status, "cannot %s queue %s at %s: %s", action->doing,
                     name, queue->service.endpoint.origin, cause);
    }
}

enum outcome sqs_read_reply(struct sqs_queue *queue, const struct sqs_action *action,
                            const struct aws_reply *reply, json **root, weir_error *error)
{
    const struct aws_fault *fault = &reply->fault;
    *root = NULL;
    if (fault->kind != AWS_OK) {
        explain(queue, action, fault, error);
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
