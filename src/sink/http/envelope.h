/* An envelope is the form in which a receiver expects its messages. */
#ifndef WEIR_SINK_HTTP_ENVELOPE_H
#define WEIR_SINK_HTTP_ENVELOPE_H

#include "base/json.h"
#include "client/http.h"
#include "port/sink.h"
#include "sink/http/statuses.h"

/* How bodies go into an `array` or an `ndjson` batch. */
struct batch_items {
    weir_bytes before, after; /* the array */
    enum { BODIES_UNKNOWN, BODIES_JSON, BODIES_TEXT } bodies;
    struct json_parser parser; /* to find out */
};

/* Writes one request at a time. */
struct request_builder {
    const struct settings *settings;
    const char *source_name;
    const char *content_type; /* of a body that goes as it is */
    struct batch_items items;
    struct http_call *call;
    struct buffer name, value; /* of the header that is being written */
    /* Set by `wrap` if the delivery cannot be sent. That rejects a single message, and makes the
     * engine halve a batch, at no cost in attempts. */
    const char *refusal;
};

struct envelope_form {
    struct status_lists statuses;
    bool gone_is_final;   /* 410 ends the run */
    uint32_t usual_batch; /* 0 if a request is one message */
    /* Why the message cannot go in this envelope, or NULL. */
    const char *(*refuse)(const weir_message *message);
    /* Sets the call's body, and adds its headers. */
    void (*wrap)(struct request_builder *builder, const struct delivery *delivery);
    /* For a batch: reads a reply whose status means ack, and sets the verdicts. An error is a
     * failure of the batch as a whole. NULL where the status says everything. */
    weir_status (*read)(struct http_call *call, struct json_parser *parser,
                        struct delivery *delivery, weir_error *error);
};

extern const struct envelope_form raw_envelope, sqsd_envelope, pubsub_envelope,
    cloudevents_envelope, lambda_envelope, array_envelope, ndjson_envelope;

#define MAX_ATTRIBUTES 1000
#define BUSY_STATUSES "429,502-504,529"
#define UNUSABLE_STATUSES "400,413,415,422"

/* Turns to a request that has only the user's headers so far. */
void builder_begin(struct request_builder *builder, struct http_call *call);
/* Adds a header unless the user gave one of that name. The value must be safe in a header. */
void builder_header(struct request_builder *builder, const char *name, weir_bytes value);
/* The same, for a value in which each byte that `keep` refuses must become %XX, as must spaces at
 * its ends. */
void builder_encoded(struct request_builder *builder, const char *name, weir_bytes value,
                     bool (*keep)(unsigned char));
void builder_number(struct request_builder *builder, const char *name, uint32_t number);
/* The same for an attribute, whose name is encoded too and follows `prefix`. */
void builder_attribute(struct request_builder *builder, const char *prefix,
                       const struct attribute *attribute, bool (*keep)(unsigned char));
/* Sends the call's scratch buffer as a JSON body. */
void builder_json_body(struct request_builder *builder);
void builder_free(struct request_builder *builder);

/* Compiles `batch-body` in the arena. */
weir_status batch_items_init(struct batch_items *items, struct arena *arena,
                             const struct settings *settings, weir_error *error);

/* The same for the same messages in the same order. */
struct batch_id {
    char text[40];
};
struct batch_id batch_id_of(const struct delivery *delivery);

/* RFC 3339 in UTC, from milliseconds since 1970. */
struct stamp {
    char text[40];
};
struct stamp stamp_of(int64_t millis, bool with_millis);

/* When it was sent; now, if the source does not say. */
int64_t message_sent_at(const weir_message *message);
/* A system attribute that holds milliseconds since 1970; now, if there is none. */
int64_t message_time(const weir_message *message, const char *name);

#endif
