/* The HTTP sink's state, which its files share: request.c makes a request, sink.c sends it, and
 * reply.c judges what comes back. */
#ifndef WEIR_SINK_HTTP_STATE_H
#define WEIR_SINK_HTTP_STATE_H

#include "client/url.h"
#include "sink/http/envelope.h"

struct http_sink {
    struct sink sink;
    const struct settings *settings;
    const struct envelope_form *form;
    struct arena arena;
    struct http_client *client;

    /* For requests. */
    struct url url;
    struct request_builder builder;

    /* For replies. */
    struct statuses statuses;
    struct json_parser parser;
    bool answered; /* at least once */
};

/* request.c */

/* A call whose method, URL, headers and body are final, and last until it is done. NULL if the
 * delivery has its verdict already. */
struct http_call *request_make(struct http_sink *http, struct delivery *delivery);

/* reply.c */

/* A call's `done`: sets the verdicts, and finishes the delivery. */
void reply_finish(struct http_call *call);
void reply_judge_busy(struct delivery *delivery, bool down, weir_duration delay,
                      const char *reason);
/* Says why a request to `url` had no answer. */
weir_status reply_explain_fault(const struct http_sink *http, const char *url,
                                const struct http_reply *reply, weir_error *error);

#endif
