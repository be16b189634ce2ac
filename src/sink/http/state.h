/* The HTTP sink's state, which its files share: request.c makes a request, sink.c sends it, and
 * reply.c judges what comes back. */
#ifndef WEIR_SINK_HTTP_STATE_H
#define WEIR_SINK_HTTP_STATE_H

#include "client/url.h"
#include "sink/http/auth.h"
#include "sink/http/envelope.h"
#include "sink/http/rate_headers.h"
#include "sink/http/rules.h"
#include "sink/http/templates.h"

struct http_sink {
    struct sink sink;
    const struct settings *settings;
    const struct envelope_form *form;
    struct arena arena;
    struct http_client *client;

    /* For requests. */
    const struct request_templates *templates;
    struct request_builder builder;
    struct message_view view;
    struct buffer rendered;
    uint64_t batch_seed;  /* so that no message can be made to collide with another's target */
    struct origin origin; /* the last that request_host gave */

    /* For replies. */
    struct auth *auth; /* NULL unless Weir gets the credentials */
    struct statuses statuses;
    struct rules rules;
    struct json_parser parser;
    struct buffer entry; /* of `batch-results`, as JSON */
    struct rate_header_reader rate_headers;
    bool input_ends;
    bool answered; /* at least once */
};

/* request.c */

/* A call whose method, URL, headers and body are final, and last until it is done. NULL if the
 * delivery has its verdict already. */
struct http_call *request_make(struct http_sink *http, struct delivery *delivery);
/* Messages may share a request only if this is the same for them. */
uint64_t request_batch_key(struct sink *sink, const weir_message *message);
/* The sink's `host`. */
weir_bytes request_host(struct sink *sink, const weir_message *message);

/* dry_run.c */

/* In place of sending the call, which it discards. */
enum outcome dry_run_print(const struct http_sink *http, struct http_call *call,
                           struct delivery *delivery);

/* reply.c */

/* A call's `done`: sets the verdicts, and finishes the delivery. */
void reply_finish(struct http_call *call);
/* Sets how much of a reply is read, and whether it may be compressed. */
void reply_set_options(const struct http_sink *http, struct http_options *options);

/* no_reply.c */

void reply_judge_busy(struct delivery *delivery, bool down, weir_duration delay,
                      const char *reason);
enum outcome reply_judge_fault(const struct http_sink *http, const struct http_call *call,
                               struct delivery *delivery);
/* What may be shown of where a request goes. */
struct origin reply_receiver(const struct http_sink *http, const char *url);
/* Says why a request to `url` had no answer. */
weir_status reply_explain_fault(const struct http_sink *http, const char *url,
                                const struct http_reply *reply, weir_error *error);

#endif
