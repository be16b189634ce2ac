/* The verdicts that a reply earns, or the lack of one. */
#include <assert.h>
#include <stdio.h>

#include "base/error.h"
#include "io/clock.h"
#include "sink/http/excerpt.h"
#include "sink/http/state.h"

void reply_judge_busy(struct delivery *delivery, bool down, weir_duration delay, const char *reason)
{
    delivery_judge(delivery, WEIR_BUSY, reason);
    for (uint32_t i = 0; i < delivery->count; i++) {
        delivery->messages[i]->down = down;
        delivery->messages[i]->delay = delay;
    }
}

static struct origin receiver_of(const struct http_sink *http, const char *url)
{
    const char *unix_socket = http_settings(http->settings)->unix_socket;
    struct origin receiver = url_origin(url);
    if (unix_socket) {
        snprintf(receiver.text, sizeof receiver.text, "%s", unix_socket);
    }
    return receiver;
}

weir_status reply_explain_fault(const struct http_sink *http, const char *url,
                                const struct http_reply *reply, weir_error *error)
{
    if (reply->fault == HTTP_UNTRUSTED) {
        return error_set(error, WEIR_DENIED,
                         "%s is not trusted: %s; if a private CA signed its certificate, name that "
                         "CA's PEM file in ca-file",
                         receiver_of(http, url).text, reply->error.message);
    }
    if (reply->fault == HTTP_FORBIDDEN) {
        return error_set(error, WEIR_DENIED, "%s: %s; to send there, list it in allow-address",
                         receiver_of(http, url).text, reply->error.message);
    }
    const char *what = "no whole reply from";
    if (reply->fault == HTTP_UNREACHABLE) {
        what = "cannot connect to";
    } else if (reply->fault == HTTP_UNSENT) {
        what = "cannot send to";
    }
    return error_set(error, WEIR_IO, "%s %s: %s", what, receiver_of(http, url).text,
                     reply->error.message);
}

static enum outcome judge_fault(const struct http_sink *http, const struct http_call *call,
                                struct delivery *delivery)
{
    const struct http_reply *reply = &call->reply;
    weir_error cause;
    reply_explain_fault(http, call->request.url, reply, &cause);
    if (reply->fault == HTTP_FORBIDDEN) {
        delivery_judge(delivery, WEIR_REJECT, cause.message);
        return OUTCOME_DONE;
    }
    if (reply->fault == HTTP_UNTRUSTED && !http->answered && !http->sink.traits.host_varies) {
        delivery->job.error = cause; /* a mistake in the options; later on, it is an outage */
        return OUTCOME_FATAL;
    }
    if (reply->fault == HTTP_UNREACHABLE || reply->fault == HTTP_UNTRUSTED ||
        reply->fault == HTTP_UNSENT) {
        reply_judge_busy(delivery, true, -1, cause.message);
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
    struct excerpt excerpt =
        excerpt_of(buffer_bytes(&call->reply.body), &call->request, http->settings);
    char reason[MAX_REASON];
    snprintf(reason, sizeof reason, "HTTP %d%s%s%s%s", status, *note ? ", " : "", note,
             *excerpt.text ? ": " : "", excerpt.text);
    weir_duration delay =
        retry_after_parse(http_reply_header(call, "Retry-After"), http_reply_header(call, "Date"),
                          clock_wall_millis() / 1000);
    if (verdict == WEIR_BUSY) {
        reply_judge_busy(delivery, status >= 500 && delay < 0, delay, reason);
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
    } else if (status == 410 && http->sink.traits.host_varies) {
        judge_failure(http, call, delivery, WEIR_REJECT, "which says that its URL is gone");
    } else if (status == 410 && http->form->gone_is_final) {
        error_format(&delivery->job.error, WEIR_NOT_FOUND,
                     "%s answered 410, which asks a sender of CloudEvents to stop; to go on "
                     "instead, put 410 in retry-status or reject-status",
                     receiver_of(http, call->request.url).text);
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

void reply_finish(struct http_call *call)
{
    struct http_sink *http = call->owner;
    struct delivery *delivery = call->user;
    bool has_status = call->reply.fault == HTTP_ANSWERED || call->reply.fault == HTTP_TOO_LARGE;
    delivery->job.state = NULL;
    job_finish(&delivery->job,
               has_status ? judge_reply(http, call, delivery) : judge_fault(http, call, delivery));
}
