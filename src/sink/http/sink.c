/* The HTTP sink: a POST for each delivery, and a verdict from its reply. */
#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/error.h"
#include "client/url.h"
#include "io/clock.h"
#include "sink/http/envelope.h"
#include "sink/http/excerpt.h"

#define MAX_HEADER_BYTES (512 * KIB)
#define MAX_REPLY (64 * KIB)

/* Lambda's own limits: 10 records unless more are asked for, and an event of 6 MB, which these
 * bodies fit unless they need many escapes. */
#define USUAL_BATCH 10
#define MAX_BATCH 10000
#define MAX_BATCH_BYTES (4 * MIB)
#define MAX_BATCH_REPLY (2 * MIB)

static const struct envelope_form *const forms[] = {
    [ENVELOPE_RAW] = &raw_envelope,       [ENVELOPE_SQSD] = &sqsd_envelope,
    [ENVELOPE_PUBSUB] = &pubsub_envelope, [ENVELOPE_CLOUDEVENTS] = &cloudevents_envelope,
    [ENVELOPE_LAMBDA] = &lambda_envelope,
};

struct http_sink {
    struct sink sink;
    const struct settings *settings;
    const struct envelope_form *form;
    struct arena arena;
    struct url url;
    struct http_client *client;
    struct statuses statuses;
    struct request_builder builder;
    struct json_parser parser;
    bool answered; /* at least once */
};

static void judge_busy(struct delivery *delivery, bool down, weir_duration delay,
                       const char *reason)
{
    delivery_judge(delivery, WEIR_BUSY, reason);
    for (uint32_t i = 0; i < delivery->count; i++) {
        delivery->messages[i]->down = down;
        delivery->messages[i]->delay = delay;
    }
}

static const char *receiver_of(const struct http_sink *http)
{
    const char *unix_socket = http_settings(http->settings)->unix_socket;
    return unix_socket ? unix_socket : http->url.origin;
}

static weir_status explain_fault(const struct http_sink *http, const struct http_reply *reply,
                                 weir_error *error)
{
    if (reply->fault == HTTP_UNTRUSTED) {
        return error_set(error, WEIR_DENIED,
                         "%s is not trusted: %s; if a private CA signed its certificate, name that "
                         "CA's PEM file in ca-file",
                         receiver_of(http), reply->error.message);
    }
    const char *what = "no whole reply from";
    if (reply->fault == HTTP_UNREACHABLE) {
        what = "cannot connect to";
    } else if (reply->fault == HTTP_UNSENT) {
        what = "cannot send to";
    }
    return error_set(error, WEIR_IO, "%s %s: %s", what, receiver_of(http), reply->error.message);
}

static enum outcome judge_fault(const struct http_sink *http, const struct http_reply *reply,
                                struct delivery *delivery)
{
    weir_error cause;
    explain_fault(http, reply, &cause);
    if (reply->fault == HTTP_UNTRUSTED && !http->answered) {
        delivery->job.error = cause; /* a mistake in the options; later on, it is an outage */
        return OUTCOME_FATAL;
    }
    if (reply->fault == HTTP_UNREACHABLE || reply->fault == HTTP_UNTRUSTED ||
        reply->fault == HTTP_UNSENT) {
        judge_busy(delivery, true, -1, cause.message);
    } else {
        delivery_judge(delivery, WEIR_RETRY, cause.message);
    }
    for (uint32_t i = 0; i < delivery->count; i++) {
        delivery->messages[i]->disconnected = reply->fault == HTTP_BROKEN;
    }
    return OUTCOME_DONE;
}

static void judge_failure(const struct http_sink *http, struct http_call *call,
                          struct delivery *delivery, weir_verdict verdict, const char *note)
{
    int status = call->reply.status;
    struct excerpt excerpt = excerpt_of(buffer_bytes(&call->reply.body), http->settings);
    char reason[MAX_REASON];
    snprintf(reason, sizeof reason, "HTTP %d%s%s%s%s", status, *note ? ", " : "", note,
             *excerpt.text ? ": " : "", excerpt.text);
    weir_duration delay =
        retry_after_parse(http_reply_header(call, "Retry-After"), http_reply_header(call, "Date"),
                          clock_wall_millis() / 1000);
    if (verdict == WEIR_BUSY) {
        judge_busy(delivery, status >= 500 && delay < 0, delay, reason);
        return;
    }
    delivery_judge(delivery, verdict, reason);
    for (uint32_t i = 0; i < delivery->count; i++) {
        delivery->messages[i]->denied = status == 401 || status == 403 || status == 407;
        delivery->messages[i]->delay = delay;
    }
}

static void judge_success(struct http_sink *http, struct http_call *call, struct delivery *delivery)
{
    if (!http->form->read) {
        assert(delivery->count == 1);
        delivery->messages[0]->verdict = WEIR_ACK;
        return;
    }
    weir_error cause = call->reply.error;
    if (call->reply.fault == HTTP_TOO_LARGE ||
        http->form->read(call, &http->parser, delivery, &cause) != WEIR_OK) {
        judge_failure(http, call, delivery, WEIR_RETRY, cause.message);
    }
    json_parser_clear(&http->parser);
}

static enum outcome judge_reply(struct http_sink *http, struct http_call *call,
                                struct delivery *delivery)
{
    int status = call->reply.status;
    weir_verdict verdict = statuses_verdict(&http->statuses, status);
    http->answered = true;
    if (verdict == WEIR_ACK) {
        judge_success(http, call, delivery);
    } else if (verdict) {
        judge_failure(http, call, delivery, verdict, "");
    } else if (status == 410 && http->form->gone_is_final) {
        error_format(&delivery->job.error, WEIR_NOT_FOUND,
                     "%s answered 410, which asks a sender of CloudEvents to stop; to go on "
                     "instead, put 410 in retry-status or reject-status",
                     receiver_of(http));
        return OUTCOME_FATAL;
    } else if (status < 300) {
        judge_failure(http, call, delivery, WEIR_RETRY,
                      "which this envelope takes for a failure (see ack-status)");
    } else {
        judge_failure(http, call, delivery, WEIR_RETRY,
                      status < 400 ? "a redirect, which is not followed" : "");
    }
    return OUTCOME_DONE;
}

static void on_reply(struct http_call *call)
{
    struct http_sink *http = call->owner;
    struct delivery *delivery = call->user;
    bool has_status = call->reply.fault == HTTP_ANSWERED || call->reply.fault == HTTP_TOO_LARGE;
    delivery->job.state = NULL;
    job_finish(&delivery->job, has_status ? judge_reply(http, call, delivery)
                                          : judge_fault(http, &call->reply, delivery));
}

/* Rejects the delivery, if a message in it cannot be sent, and names that message. */
static bool refuse(const struct http_sink *http, struct delivery *delivery)
{
    for (uint32_t i = 0; i < delivery->count; i++) {
        weir_message *message = delivery->messages[i];
        const char *reason = http->form->refuse ? http->form->refuse(message) : NULL;
        if (message->attributes.count > MAX_ATTRIBUTES) {
            reason = "it has more than 1,000 attributes, which is the most that is sent by HTTP";
        }
        if (reason) {
            delivery_judge(delivery, WEIR_REJECT, reason);
            delivery->failed_message = message;
            return true;
        }
    }
    return false;
}

/* NULL if the delivery has its verdict already. */
static struct http_call *prepare(struct http_sink *http, struct delivery *delivery)
{
    if (refuse(http, delivery)) {
        return NULL;
    }
    struct http_call *call = http_call_new(http->client);
    if (!call) {
        judge_busy(delivery, true, -1, "out of memory");
        return NULL;
    }
    builder_begin(&http->builder, call);
    http->form->wrap(&http->builder, delivery);
    const char *refusal = http->builder.refusal;
    if (call->request.headers.size > MAX_HEADER_BYTES) {
        refusal = "its key and attributes need more than 512 KiB of headers";
    }
    if (refusal) {
        delivery_judge(delivery, WEIR_REJECT, refusal);
        http_call_discard(call);
        return NULL;
    }
    return call;
}

static void deliver(struct sink *sink, struct delivery *delivery)
{
    struct http_sink *http = CONTAINER_OF(sink, struct http_sink, sink);
    struct http_call *call = prepare(http, delivery);
    if (!call) {
        job_finish(&delivery->job, OUTCOME_DONE);
        return;
    }
    call->request.url = http->settings->sink;
    call->done = on_reply;
    call->owner = http;
    call->user = delivery;
    delivery->job.state = call;
    http_send(call);
}

static void cancel(struct sink *sink, struct delivery *delivery)
{
    (void)sink;
    if (delivery->job.state) {
        http_cancel(delivery->job.state);
    }
}

static void close_sink(struct sink *sink)
{
    struct http_sink *http = CONTAINER_OF(sink, struct http_sink, sink);
    http_client_free(http->client);
    builder_free(&http->builder);
    json_parser_free(&http->parser);
    arena_free(&http->arena);
    free(http);
}

static bool matches(const struct settings *settings)
{
    return settings->sink &&
           (after_prefix(settings->sink, "http:") || after_prefix(settings->sink, "https:"));
}

static weir_status check_options(const struct settings *settings, weir_error *error)
{
    const struct http_settings *own = http_settings(settings);
    for (size_t i = 0; i < own->headers.count; i++) {
        const char *header = own->headers.items[i];
        if (after_prefix(header, "Content-Length:") || after_prefix(header, "Transfer-Encoding:")) {
            return error_set(error, WEIR_INVALID, "header: Weir sets %.*s itself; remove it",
                             (int)strcspn(header, ":"), header);
        }
    }
    for (const char *c = own->content_type; c && *c; c++) {
        if ((unsigned char)*c < ' ') {
            return error_set(error, WEIR_INVALID,
                             "content-type: it holds a line break or another control character; "
                             "remove it");
        }
    }
    size_t max_size = sizeof((struct sockaddr_un){0}).sun_path - 1;
    if (own->unix_socket && strlen(own->unix_socket) > max_size) {
        return error_set(error, WEIR_INVALID,
                         "unix-socket: the path is longer than %zu bytes; use a shorter one",
                         max_size);
    }
    return WEIR_OK;
}

static weir_status read_settings(struct http_sink *http, const struct settings *settings,
                                 weir_error *error)
{
    http->settings = settings;
    http->form = forms[http_settings(settings)->envelope];
    weir_error cause;
    if (url_parse_http(&http->url, &http->arena, settings->sink, &cause) != WEIR_OK) {
        return error_set(error, cause.status, "sink: %s", cause.message);
    }
    weir_status status = statuses_make(&http->statuses, &http->form->statuses, settings, error);
    return status == WEIR_OK ? check_options(settings, error) : status;
}

static weir_status describe(const struct settings *settings, struct sink_traits *traits,
                            weir_error *error)
{
    const struct http_settings *own = http_settings(settings);
    *traits = (struct sink_traits){.grouping = GROUP_SINGLE,
                                   .descriptors = 1,
                                   .wanted = {.of_sqs = own->envelope != ENVELOPE_RAW,
                                              .of_pubsub = own->envelope == ENVELOPE_PUBSUB}};
    if (own->envelope == ENVELOPE_LAMBDA) {
        traits->grouping = GROUP_BATCH;
        traits->max_messages = settings->batch ? MAX_BATCH : USUAL_BATCH;
        traits->max_bytes = MAX_BATCH_BYTES;
    }
    struct http_sink trial = {0};
    weir_status status = read_settings(&trial, settings, error);
    arena_free(&trial.arena);
    return status;
}

static weir_status probe(const struct http_sink *http, struct http_options options,
                         weir_error *error)
{
    options.connect_only = true;
    struct http_request request = {.url = http->settings->sink};
    struct http_reply reply;
    weir_status status = http_exchange(&options, &request, NULL, &reply);
    buffer_free(&reply.body);
    return status == WEIR_OK ? WEIR_OK : explain_fault(http, &reply, error);
}

static weir_status start_client(struct http_sink *http, const struct adapter_context *context,
                                weir_error *error)
{
    const struct http_settings *own = http_settings(context->settings);
    if (own->ca_file && access(own->ca_file, R_OK) != 0) {
        return error_system(error, errno, "ca-file: cannot read %s", own->ca_file);
    }
    struct http_options options = {
        .ca_file = own->ca_file,
        .unix_socket = own->unix_socket,
        .direct = http->url.loopback,
        .connect_timeout = own->connect_timeout,
        .max_reply = http->form->read ? MAX_BATCH_REPLY : MAX_REPLY,
    };
    weir_status status = context->probing ? probe(http, options, error) : WEIR_OK;
    return status == WEIR_OK ? http_client_new(&http->client, context->loop, &options, error)
                             : status;
}

static weir_status open_sink(struct sink **sink, const struct adapter_context *context,
                             const struct sink_traits *traits, weir_error *error)
{
    static const struct sink_ops ops = {.deliver = deliver, .cancel = cancel, .close = close_sink};
    const struct settings *settings = context->settings;
    struct http_sink *http = calloc(1, sizeof *http);
    if (!http) {
        return error_no_memory(error);
    }
    const char *type = http_settings(settings)->content_type;
    const char *usual_type =
        context->source->traits.plain_text ? "text/plain; charset=utf-8" : "application/json";
    http->sink = (struct sink){.ops = &ops, .traits = *traits};
    http->builder = (struct request_builder){
        .settings = settings,
        .source_name = context->source->traits.name,
        .content_type = type ? type : usual_type,
    };
    weir_status status = read_settings(http, settings, error);
    if (status == WEIR_OK) {
        status = start_client(http, context, error);
    }
    if (status == WEIR_OK) {
        *sink = &http->sink;
    } else {
        close_sink(&http->sink);
    }
    return status;
}

const struct sink_kind http_sink = {
    .options = &http_option_set, .matches = matches, .describe = describe, .open = open_sink};
