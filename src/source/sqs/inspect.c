/* The calls that are made while opening. None of them touches a message. */
#include "base/error.h"
#include "base/units.h"
#include "io/clock.h"
#include "source/sqs/queue.h"

#define MAX_TRIES 3
#define RETRY_PAUSE WEIR_MILLIS(200)
#define MIN_LEASE WEIR_SECONDS(2)

#define WANTED_ATTRIBUTES                                                                          \
    ",\"AttributeNames\":[\"VisibilityTimeout\",\"MessageRetentionPeriod\",\"QueueArn\","          \
    "\"RedrivePolicy\"]"

/* Each request is wrong in a way that SQS notices only once it has allowed the action. */
#define NO_HANDLE "\"Id\":\"0\",\"ReceiptHandle\":\"weir-access-check\""
#define IDLE_DELETE ",\"Entries\":[{" NO_HANDLE "}]"
#define IDLE_CHANGE ",\"Entries\":[{" NO_HANDLE ",\"VisibilityTimeout\":0}]"
#define IDLE_RECEIVE ",\"MaxNumberOfMessages\":11,\"VisibilityTimeout\":0,\"WaitTimeSeconds\":0"

struct answer {
    const struct sqs_action *action;
    bool came;
    enum outcome outcome;
    struct aws_fault fault;
    json *root; /* until the next call */
    weir_error error;
};

static void on_answer(struct aws_call *call, const struct aws_reply *reply)
{
    struct answer *answer = call->subject;
    answer->came = true;
    answer->fault = reply->fault;
    answer->outcome =
        sqs_read_reply(call->user, answer->action, reply, &answer->root, &answer->error);
}

static void pause_loop(struct loop *loop, weir_duration duration)
{
    for (weir_time end = clock_now() + duration; clock_now() < end;) {
        loop_turn(loop, end - clock_now());
    }
}

static weir_status ask(struct sqs_queue *queue, const struct sqs_action *action,
                       const char *members, struct answer *answer)
{
    for (int tries = 1;; tries++) {
        *answer = (struct answer){.action = action};
        struct aws_call *call = sqs_call_new(queue, action);
        if (!call) {
            return error_no_memory(&answer->error);
        }
        buffer_format(&call->body, "%s}", members);
        call->done = on_answer;
        call->subject = answer;
        aws_send(call);
        loop_await(queue->context->loop, &answer->came);
        if (answer->outcome != OUTCOME_AGAIN || answer->error.status != WEIR_IO ||
            tries == MAX_TRIES) {
            return answer->outcome == OUTCOME_DONE ? WEIR_OK : answer->error.status;
        }
        pause_loop(queue->context->loop, tries * RETRY_PAUSE);
    }
}

static weir_status set_request_prefix(struct sqs_queue *queue, const char *key, const char *value,
                                      const char *owner, weir_error *error)
{
    struct buffer text = {0};
    buffer_format(&text, "{\"%s\":", key);
    json_write_string(&text, bytes_of(value));
    if (owner) {
        buffer_add_text(&text, ",\"QueueOwnerAWSAccountId\":");
        json_write_string(&text, bytes_of(owner));
    }
    queue->request_prefix = arena_copy(&queue->config.arena, buffer_bytes(&text));
    bool failed = text.failed || !queue->request_prefix.data;
    buffer_free(&text);
    return failed ? error_no_memory(error) : WEIR_OK;
}

static weir_status find_url(struct sqs_queue *queue, weir_error *error)
{
    struct sqs_address *address = &queue->address;
    struct answer answer;
    if (set_request_prefix(queue, "QueueName", address->name, address->account, error) != WEIR_OK) {
        return WEIR_NO_MEMORY;
    }
    if (ask(queue, &sqs_get_url, "", &answer) != WEIR_OK) {
        return error_copy(error, &answer.error);
    }
    weir_bytes url = json_string(json_member(answer.root, "QueueUrl"));
    if (url.size == 0) {
        return error_set(error, WEIR_IO, "cannot look up queue %s at %s: the reply has no QueueUrl",
                         address->name, queue->service.endpoint.origin);
    }
    address->url = arena_copy(&queue->config.arena, url).data;
    return address->url ? WEIR_OK : error_no_memory(error);
}

/* For when the queue's attributes cannot be read: its URL ends in /ACCOUNT/NAME. */
static weir_bytes derive_arn(struct sqs_queue *queue)
{
    weir_bytes account = {0};
    weir_bytes rest = bytes_of(queue->address.url);
    for (weir_bytes part = bytes_cut(&rest, '/'); rest.data; part = bytes_cut(&rest, '/')) {
        account = part;
    }
    const char *region = queue->service.region;
    return arena_format(&queue->config.arena, "arn:%s:sqs:%s:%.*s:%s", aws_partition(region),
                        region, BYTES_ARG(account), queue->address.name);
}

static weir_status set_facts(struct sqs_queue *queue, weir_bytes arn, weir_error *error)
{
    struct arena *arena = &queue->config.arena;
    arn = arn.size > 0 ? arena_copy(arena, arn) : derive_arn(queue);
    struct attribute facts[] = {
        {.name = bytes_of("QueueName"), .value = bytes_of(queue->address.name)},
        {.name = bytes_of("QueueArn"), .value = arn},
        {.name = bytes_of("Region"), .value = bytes_of(queue->service.region)},
    };
    struct attribute *items = arena_take(arena, sizeof facts);
    if (!items || !arn.data) {
        return error_no_memory(error);
    }
    queue->decoder.queue_facts =
        (struct attributes){memcpy(items, facts, sizeof facts), COUNT_OF(facts)};
    return WEIR_OK;
}

/* Seconds above 0 and up to `max`; else `otherwise`. */
static weir_duration duration_in(json *attributes, const char *name, weir_duration max,
                                 weir_duration otherwise)
{
    int64_t seconds = json_integer(json_member(attributes, name), 0);
    return seconds > 0 ? WEIR_SECONDS(MIN(seconds, max / WEIR_SECONDS(1))) : otherwise;
}

static weir_status read_attributes(struct sqs_queue *queue, weir_error *error)
{
    struct source_traits *traits = &queue->source.traits;
    struct answer answer;
    weir_status status = ask(queue, &sqs_get_attributes, WANTED_ATTRIBUTES, &answer);
    if (answer.fault.kind == AWS_DENIED) {
        queue->attributes_denied = true;
        log_warning(queue->context->logger,
                    "queue %s: using leases of %s, since its own visibility timeout cannot be read "
                    "without %s; nor can its backlog",
                    queue->address.name, duration_text(traits->lease).text,
                    sqs_get_attributes.permission);
    } else if (status != WEIR_OK) {
        return error_copy(error, &answer.error);
    }
    json *attributes = json_member(answer.root, "Attributes");
    weir_duration lease =
        duration_in(attributes, "VisibilityTimeout", traits->max_lease, traits->lease);
    traits->first_lease = traits->lease = MAX(lease, MIN_LEASE);
    traits->retention =
        duration_in(attributes, "MessageRetentionPeriod", traits->retention, traits->retention);
    if (status == WEIR_OK) {
        traits->redrives = json_string(json_member(attributes, "RedrivePolicy")).size > 0;
    }
    if (!queue->context->wanted.of_sqs) {
        return WEIR_OK;
    }
    return set_facts(queue, json_string(json_member(attributes, "QueueArn")), error);
}

static weir_status check_access(struct sqs_queue *queue, const struct sqs_action *action,
                                const char *members, weir_error *error)
{
    struct answer answer;
    bool allowed = ask(queue, action, members, &answer) == WEIR_OK ||
                   (answer.fault.kind == AWS_REFUSED && !sqs_is_missing(&answer.fault));
    return allowed ? WEIR_OK : error_copy(error, &answer.error);
}

weir_status sqs_inspect(struct sqs_queue *queue, weir_error *error)
{
    weir_status status = queue->address.url ? WEIR_OK : find_url(queue, error);
    if (status == WEIR_OK) {
        status = set_request_prefix(queue, "QueueUrl", queue->address.url, NULL, error);
    }
    if (status == WEIR_OK) {
        status = read_attributes(queue, error);
    }
    if (queue->context->observing) {
        json_parser_clear(&queue->parser);
        return status;
    }
    if (status == WEIR_OK && queue->context->probing) { /* a run learns it from its first fetch */
        status = check_access(queue, &sqs_receive, IDLE_RECEIVE, error);
    }
    if (status == WEIR_OK) {
        status = check_access(queue, &sqs_delete, IDLE_DELETE, error);
    }
    if (status == WEIR_OK) {
        status = check_access(queue, &sqs_change, IDLE_CHANGE, error);
    }
    json_parser_clear(&queue->parser);
    return status;
}
