/* The backlog, from the queue's own counts. SQS tells the oldest message's age only to CloudWatch.
 */
#include "port/backlog.h"
#include "base/error.h"
#include "source/sqs/queue.h"

#define VISIBLE "ApproximateNumberOfMessages"
#define LEASED "ApproximateNumberOfMessagesNotVisible"

static void on_counted(struct aws_call *call, const struct aws_reply *reply)
{
    struct sqs_queue *queue = call->user;
    struct backlog_query *query = call->subject;
    json *root;
    enum outcome outcome =
        sqs_read_reply(queue, &sqs_get_attributes, reply, &root, &query->job.error);
    json *attributes = json_member(root, "Attributes");
    int64_t visible = json_integer(json_member(attributes, VISIBLE), BACKLOG_UNKNOWN);
    int64_t leased = json_integer(json_member(attributes, LEASED), BACKLOG_UNKNOWN);
    if (visible >= 0 && leased >= 0 && visible <= INT64_MAX - leased) {
        query->messages = visible + leased;
    }
    json_parser_clear(&queue->parser);
    job_finish(&query->job, outcome);
}

void sqs_measure_backlog(struct source *source, struct backlog_query *query)
{
    struct sqs_queue *queue = CONTAINER_OF(source, struct sqs_queue, source);
    if (queue->attributes_denied) {
        job_finish(&query->job, OUTCOME_DONE);
        return;
    }
    struct aws_call *call = sqs_call_new(queue, &sqs_get_attributes);
    if (!call) {
        error_no_memory(&query->job.error);
        job_finish(&query->job, OUTCOME_AGAIN);
        return;
    }
    buffer_add_text(&call->body, ",\"AttributeNames\":[\"" VISIBLE "\",\"" LEASED "\"]}");
    call->done = on_counted;
    call->subject = query;
    aws_send(call);
}
