#include "client/aws/fault.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/json.h"
#include "io/clock.h"

#define TOLERATED_SKEW (4 * 60)

/* A code is matched by its start, since many come both with and without "Exception". */
static const struct {
    const char *start;
    enum aws_fault_kind kind;
} kinds[] = {
    {"AccessDenied", AWS_DENIED},
    {"NotAuthorized", AWS_DENIED},
    {"ExpiredToken", AWS_EXPIRED},
    {"AuthFailure", AWS_BAD_KEY},
    {"IncompleteSignature", AWS_BAD_KEY},
    {"InvalidAccessKeyId", AWS_BAD_KEY},
    {"InvalidClientTokenId", AWS_BAD_KEY},
    {"InvalidSignature", AWS_BAD_KEY},
    {"InvalidToken", AWS_BAD_KEY},
    {"MissingAuthenticationToken", AWS_BAD_KEY},
    {"RequestExpired", AWS_BAD_KEY},
    {"RequestInTheFuture", AWS_BAD_KEY},
    {"RequestTimeTooSkewed", AWS_BAD_KEY},
    {"SignatureDoesNotMatch", AWS_BAD_KEY},
    {"UnrecognizedClient", AWS_BAD_KEY},
    {"IDPCommunicationError", AWS_TRANSIENT},
    {"Internal", AWS_TRANSIENT},
    {"Kms", AWS_TRANSIENT}, /* a key's trouble holds up only the messages under that key */
    {"OverLimit", AWS_TRANSIENT},
    {"RequestLimitExceeded", AWS_TRANSIENT},
    {"RequestThrottled", AWS_TRANSIENT},
    {"RequestTimeout", AWS_TRANSIENT},
    {"ServiceUnavailable", AWS_TRANSIENT},
    {"Throttl", AWS_TRANSIENT},
    {"TooManyRequests", AWS_TRANSIENT},
};

enum aws_fault_kind aws_fault_kind_of(weir_bytes code)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        weir_bytes start = {code.data, MIN(code.size, strlen(kinds[i].start))};
        if (bytes_is_word(start, kinds[i].start)) {
            return kinds[i].kind;
        }
    }
    return code.size > 0 ? AWS_REFUSED : AWS_TRANSIENT;
}

static weir_bytes after(weir_bytes text, const char *mark)
{
    const char *at = text.size > 0 ? memmem(text.data, text.size, mark, strlen(mark)) : NULL;
    if (!at) {
        return (weir_bytes){0};
    }
    at += strlen(mark);
    return (weir_bytes){at, text.size - (size_t)(at - text.data)};
}

static weir_bytes before(weir_bytes text, const char *mark)
{
    weir_bytes rest = after(text, mark);
    return rest.data ? (weir_bytes){text.data, text.size - rest.size - strlen(mark)} : rest;
}

static weir_bytes without_start(weir_bytes text, const char *mark)
{
    weir_bytes rest = after(text, mark);
    return rest.data ? rest : text;
}

weir_bytes aws_xml_text(weir_bytes xml, const char *element)
{
    char open[40];
    char close[40];
    snprintf(open, sizeof open, "<%s>", element);
    snprintf(close, sizeof close, "</%s>", element);
    weir_bytes text = before(after(xml, open), close);
    weir_bytes literal = before(after(text, "<![CDATA["), "]]>");
    return literal.data ? literal : text;
}

static weir_status status_of(enum aws_fault_kind kind)
{
    return kind == AWS_TRANSIENT || kind == AWS_REFUSED ? WEIR_IO : WEIR_DENIED;
}

static void classify(struct aws_fault *fault, int status, weir_bytes code, weir_bytes message)
{
    code = bytes_cut(&code, ';');
    code = bytes_cut(&code, ':');
    code = without_start(without_start(code, "#"), "AWS.SimpleQueueService.");
    snprintf(fault->code, sizeof fault->code, "%.*s", BYTES_ARG(code));
    fault->kind = aws_fault_kind_of(code);
    if (fault->kind == AWS_REFUSED && (status >= 500 || status == 408 || status == 429)) {
        fault->kind = AWS_TRANSIENT;
    }
    fault->explicit_deny = fault->kind == AWS_DENIED && after(message, "explicit deny").data;
    /* Below its first line, a complaint about a signature repeats the session token. */
    message = bytes_trim(bytes_cut(&message, '\n'));
    if (code.size == 0) {
        error_format(&fault->error, WEIR_IO, "HTTP status %d", status);
    } else {
        error_format(&fault->error, status_of(fault->kind), "%s%s%.*s", fault->code,
                     message.size > 0 ? ": " : "", QUOTE_ARG(message));
    }
}

void aws_fault_read(struct aws_fault *fault, const struct http_reply *reply,
                    const char *query_error)
{
    fault->code[0] = '\0';
    fault->explicit_deny = false;
    if (reply->fault != HTTP_ANSWERED) {
        fault->kind = AWS_UNANSWERED;
        error_format(&fault->error, reply->error.status, "%s%s", reply->error.message,
                     reply->fault == HTTP_UNTRUSTED ? "; a private CA goes in AWS_CA_BUNDLE" : "");
        return;
    }
    if (reply->status == 200) {
        fault->kind = AWS_OK;
        return;
    }
    weir_bytes body = buffer_bytes(&reply->body);
    weir_bytes code = aws_xml_text(body, "Code");
    weir_bytes message = aws_xml_text(body, "Message");
    struct json_parser parser = {0};
    json *root;
    if (json_parse(&parser, body, &root, NULL) == WEIR_OK) {
        json *lower = json_member(root, "message");
        code = json_string(json_member(root, "__type"));
        message = json_string(lower ? lower : json_member(root, "Message"));
    }
    classify(fault, reply->status, query_error ? bytes_of(query_error) : code, message);
    json_parser_free(&parser);
}

int64_t aws_now(int64_t skew)
{
    return clock_wall_millis() / 1000 + skew;
}

bool aws_correct_skew(int64_t *skew, int64_t signed_at, const char *date)
{
    int64_t theirs = date ? (int64_t)curl_getdate(date, NULL) : -1;
    if (theirs <= 0 || llabs(theirs - signed_at) < TOLERATED_SKEW) {
        return false;
    }
    *skew = theirs - aws_now(0);
    return true;
}
