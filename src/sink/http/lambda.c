/* The event with which SQS invokes a Lambda function, and the reply that names its failures. */
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/map.h"
#include "base/text.h"
#include "port/message_json.h"
#include "sink/http/envelope.h"

#define MAX_EVENT_SIZE 6000000

static const char *refuse(const weir_message *message)
{
    return text_is_utf8(message->body)
               ? NULL
               : "the body is not UTF-8, which the lambda envelope needs: use another envelope";
}

static void write_system(struct buffer *out, const weir_message *message)
{
    static const char *const optional[] = {"SequenceNumber", "MessageGroupId",
                                           "MessageDeduplicationId", "AWSTraceHeader",
                                           "DeadLetterQueueSourceArn"};
    buffer_format(out,
                  ",\"attributes\":{\"ApproximateReceiveCount\":\"%u\",\"SentTimestamp\":\"%" PRId64
                  "\",\"ApproximateFirstReceiveTimestamp\":\"%" PRId64 "\"",
                  message->attempt, message_sent_at(message),
                  message_time(message, "ApproximateFirstReceiveTimestamp"));
    json_write_member(out, "SenderId", attributes_find(&message->system, "SenderId"));
    for (size_t i = 0; i < COUNT_OF(optional); i++) {
        weir_bytes value = attributes_find(&message->system, optional[i]);
        if (value.data) {
            json_write_member(out, optional[i], value);
        }
    }
    if (message->key.size > 0 && !attributes_find(&message->system, "QueueArn").data) {
        json_write_member(out, "MessageGroupId", message->key);
    }
    buffer_add_char(out, '}');
}

static void write_attribute(struct buffer *out, const struct attribute *attribute)
{
    bool binary = !attribute_is_text(attribute);
    json_write_string(out, attribute->name);
    if (binary) {
        buffer_add_text(out, ":{\"binaryValue\":");
        json_write_base64(out, attribute->value);
    } else {
        buffer_add_text(out, ":{\"stringValue\":");
        json_write_string(out, attribute->value);
    }
    weir_bytes type = attribute->type;
    json_write_member(out, "dataType",
                      type.size > 0 ? type : bytes_of(binary ? "Binary" : "String"));
    buffer_add_text(out, ",\"stringListValues\":[],\"binaryListValues\":[]}");
}

static void write_digests(struct buffer *out, const weir_message *message)
{
    char hex[2 * EVP_MAX_MD_SIZE + 1] = "";
    weir_bytes of_body = attributes_find(&message->system, "MD5OfBody");
    if (!of_body.data) {
        unsigned char digest[EVP_MAX_MD_SIZE];
        unsigned size;
        if (EVP_Digest(message->body.data, message->body.size, digest, &size, EVP_md5(), NULL)) {
            text_hex(hex, digest, size);
        }
        of_body = bytes_of(hex);
    }
    json_write_member(out, "md5OfBody", of_body);
    weir_bytes of_attributes = attributes_find(&message->system, "MD5OfMessageAttributes");
    if (of_attributes.data) {
        json_write_member(out, "md5OfMessageAttributes", of_attributes);
    }
}

/* Handlers cut the queue's name out of its ARN, so another source gets one of that shape. */
static void write_origin(struct buffer *out, const weir_message *message, const char *name)
{
    weir_bytes arn = attributes_find(&message->system, "QueueArn");
    weir_bytes region = attributes_find(&message->system, "Region");
    buffer_add_text(out, ",\"eventSource\":\"aws:sqs\"");
    if (arn.size > 0) {
        json_write_member(out, "eventSourceARN", arn);
    } else {
        buffer_add_text(out, ",\"eventSourceARN\":\"arn:aws:sqs:local:000000000000:");
        text_percent_encode(out, bytes_of(name), text_is_unreserved);
        buffer_add_char(out, '"');
    }
    json_write_member(out, "awsRegion", region.size > 0 ? region : bytes_of("local"));
}

/* A message that comes from the store has no receive count, and its receipt is the store's own. */
static weir_bytes receipt_handle(const weir_message *message)
{
    return message->receive_count > 0 && message->receipt.size > 0 ? message->receipt : message->id;
}

static void wrap(struct request_builder *builder, const struct delivery *delivery)
{
    struct buffer *out = &builder->call->scratch;
    buffer_add_text(out, "{\"Records\":[");
    for (uint32_t i = 0; i < delivery->count; i++) {
        const weir_message *message = delivery->messages[i];
        buffer_add_text(out, i > 0 ? ",{\"messageId\":" : "{\"messageId\":");
        json_write_string(out, message->id);
        json_write_member(out, "receiptHandle", receipt_handle(message));
        json_write_member(out, "body", message->body);
        write_system(out, message);
        buffer_add_text(out, ",\"messageAttributes\":");
        attributes_write_json(out, &message->attributes, write_attribute);
        write_digests(out, message);
        write_origin(out, message, builder->settings->name);
        buffer_add_char(out, '}');
    }
    buffer_add_text(out, "]}");
    if (out->size > MAX_EVENT_SIZE && delivery->count > 1) {
        builder->refusal = "the batch makes an event of more than 6 MB";
    }
    builder_json_body(builder);
}

struct failure {
    struct map_entry entry;
    bool in_batch;
};

static weir_status index_failures(json *list, struct failure *failures, struct map *map,
                                  weir_error *error)
{
    for (size_t i = 0; i < json_length(list); i++) {
        weir_bytes id = json_string(json_member(json_element(list, i), "itemIdentifier"));
        if (id.size == 0) {
            return error_set(error, WEIR_INVALID,
                             "an entry of batchItemFailures has no itemIdentifier");
        }
        struct map_entry *entry = &failures[map->count].entry;
        *entry = (struct map_entry){.key = id, .hash = bytes_hash(id, 0)};
        if (!map_find(map, id, entry->hash) && !map_add(map, entry)) {
            return error_no_memory(error);
        }
    }
    return WEIR_OK;
}

/* Looks up every message, since one id can be in a batch twice. */
static weir_status judge_each(struct delivery *delivery, const struct map *map, weir_error *error)
{
    size_t found = 0;
    for (uint32_t i = 0; i < delivery->count; i++) {
        weir_message *message = delivery->messages[i];
        struct map_entry *entry = map_find(map, message->id, bytes_hash(message->id, 0));
        message->verdict = entry ? WEIR_RETRY : WEIR_ACK;
        if (!entry) {
            continue;
        }
        weir_message_set_reason(message, "the function named it in batchItemFailures");
        struct failure *failure = CONTAINER_OF(entry, struct failure, entry);
        if (!failure->in_batch) {
            failure->in_batch = true;
            found++;
        }
    }
    if (found < map->count) {
        return error_set(error, WEIR_INVALID,
                         "batchItemFailures names an id that is not in the batch");
    }
    return WEIR_OK;
}

static weir_status read_reply(struct http_call *call, struct json_parser *parser,
                              struct delivery *delivery, weir_error *error)
{
    json *root = NULL;
    weir_bytes text = bytes_trim(buffer_bytes(&call->reply.body));
    weir_status status = text.size > 0 ? json_parse(parser, text, &root, error) : WEIR_OK;
    if (status != WEIR_OK) {
        return status;
    }
    /* Lambda says so in a header; its runtime emulator only in the body. */
    if (http_reply_header(call, "X-Amz-Function-Error") || json_member(root, "errorType") ||
        json_member(root, "errorMessage")) {
        return error_set(error, WEIR_INVALID, "the function failed");
    }
    json *list = json_member(root, "batchItemFailures");
    if (list && !json_is_array(list)) {
        return error_set(error, WEIR_INVALID, "batchItemFailures is not a list");
    }
    struct map map = {0};
    struct failure *failures = calloc(json_length(list) + 1, sizeof *failures);
    status = failures ? index_failures(list, failures, &map, error) : error_no_memory(error);
    if (status == WEIR_OK) {
        status = judge_each(delivery, &map, error);
    }
    map_free(&map);
    free(failures);
    return status;
}

const struct envelope_form lambda_envelope = {
    .statuses = {.ack = "2xx", .reject = "413", .busy = BUSY_STATUSES},
    .usual_batch = 10,
    .refuse = refuse,
    .wrap = wrap,
    .read = read_reply,
};
