/* The backlog, from Cloud Monitoring: Pub/Sub itself does not tell it. Google samples it once a
 * minute, and shows it a minute or two later. */
#include "port/backlog.h"
#include "base/error.h"
#include "base/text.h"
#include "client/url.h"
#include "io/clock.h"
#include "io/system.h"
#include "source/pubsub/pubsub.h"

#define ENDPOINT_VARIABLE "CLOUDSDK_API_ENDPOINT_OVERRIDES_MONITORING"
#define READING_LIFE WEIR_SECONDS(60)
#define LOOK_BACK_SECONDS 600

static const char *const metrics[MONITORED_COUNT] = {
    [MONITORED_BACKLOG] = "num_undelivered_messages",
    [MONITORED_AGE] = "oldest_unacked_message_age"};

/* One query, which asks for each metric in turn. */
struct metric_call {
    struct google_call call;
    struct subscription *subscription;
    struct backlog_query *query;
    enum monitored metric;
};

/* A stand-in for Pub/Sub is not asked about at Google. */
static weir_status connect_to_monitoring(struct subscription *subscription, weir_error *error)
{
    struct monitoring *monitoring = &subscription->monitoring;
    const char *endpoint = system_variable(ENDPOINT_VARIABLE);
    if (!endpoint && !subscription->service.at_google) {
        return WEIR_OK;
    }
    monitoring->endpoint = endpoint ? endpoint : "https://monitoring.googleapis.com";
    struct url url;
    weir_error cause;
    if (url_parse_http(&url, &subscription->arena, monitoring->endpoint, &cause) != WEIR_OK) {
        return error_set(error, cause.status, ENDPOINT_VARIABLE ": %s", cause.message);
    }
    if (!url.loopback && !url.secure) {
        return error_set(error, WEIR_INVALID, ENDPOINT_VARIABLE ": use https://");
    }
    struct google_options options = {
        .scope = subscription->service.emulated ? NULL
                                                : "https://www.googleapis.com/auth/monitoring.read",
        .http = {.direct = url.loopback, .max_reply = MIB},
        .logger = subscription->context->logger,
    };
    return google_client_new(&monitoring->client, subscription->context->loop, &options, error);
}

static void add_time(struct buffer *url, const char *name, time_t seconds)
{
    char text[32] = "";
    struct tm parts;
    if (gmtime_r(&seconds, &parts)) {
        strftime(text, sizeof text, "%FT%TZ", &parts);
    }
    buffer_format(url, "&interval.%s=%s", name, text);
}

/* The subscription's name has been checked, and holds no quote. False without memory. */
static bool write_url(struct subscription *subscription, const char *metric)
{
    struct buffer *url = &subscription->monitoring.url;
    weir_bytes name = bytes_of(subscription->name);
    bytes_cut(&name, '/');
    weir_bytes project = bytes_cut(&name, '/');
    bytes_cut(&name, '/');
    struct buffer filter = {0};
    buffer_format(&filter,
                  "metric.type=\"pubsub.googleapis.com/subscription/%s\" AND "
                  "resource.labels.subscription_id=\"%s\"",
                  metric, name.data);
    /* A project can see other projects' metrics too. They are labelled with ids, never numbers. */
    if (project.data[0] > '9') {
        buffer_format(&filter, " AND resource.labels.project_id=\"%.*s\"", BYTES_ARG(project));
    }
    buffer_clear(url);
    buffer_add(url, url_without_final_slash(subscription->monitoring.endpoint));
    buffer_add_text(url, "/v3/projects/");
    text_percent_encode(url, project, text_is_unreserved);
    buffer_add_text(url, "/timeSeries?filter=");
    text_percent_encode(url, buffer_bytes(&filter), text_is_unreserved);
    time_t now = (time_t)(clock_wall_millis() / 1000);
    add_time(url, "startTime", now - LOOK_BACK_SECONDS);
    add_time(url, "endTime", now);
    bool written = !url->failed && !filter.failed;
    buffer_free(&filter);
    return written;
}

static void answer(const struct monitoring *monitoring, struct backlog_query *query)
{
    int64_t age = MIN(monitoring->values[MONITORED_AGE], INT32_MAX);
    query->messages = monitoring->values[MONITORED_BACKLOG];
    query->oldest_sent_at = age > 0 ? clock_wall_millis() - age * 1000 : 0;
    job_finish(&query->job, OUTCOME_DONE);
}

static void give_up(struct subscription *subscription, const char *cause, const char *remedy)
{
    subscription->monitoring.next_reading = NEVER;
    log_info(subscription->context->logger, "the backlog of %s is unknown: %s%s",
             subscription->name, cause, remedy);
}

/* Points come newest first. */
static int64_t newest_value(struct json_parser *parser, weir_bytes reply)
{
    json *root = NULL;
    json_parse(parser, reply, &root, NULL);
    int64_t value = json_integer(json_at_pointer(root, "/timeSeries/0/points/0/value/int64Value"),
                                 BACKLOG_UNKNOWN);
    json_parser_clear(parser);
    return MAX(value, BACKLOG_UNKNOWN);
}

static void ask_or_answer(struct metric_call *call, bool more)
{
    struct subscription *subscription = call->subscription;
    if (more && write_url(subscription, metrics[call->metric])) {
        call->call.url = subscription->monitoring.url.data;
        google_send(&call->call);
        return;
    }
    answer(&subscription->monitoring, call->query);
    google_call_free(&call->call);
}

static void on_metric(struct google_call *base, const struct google_reply *reply)
{
    struct metric_call *call = CONTAINER_OF(base, struct metric_call, call);
    struct subscription *subscription = call->subscription;
    if (reply->result == GOOGLE_OK) {
        subscription->monitoring.values[call->metric] =
            newest_value(&subscription->parser, reply->body);
    } else if (reply->result == GOOGLE_DENIED) {
        give_up(subscription, reply->error.message,
                "; Cloud Monitoring tells it to roles/monitoring.viewer");
    }
    call->metric++;
    ask_or_answer(call, reply->result == GOOGLE_OK && call->metric < MONITORED_COUNT);
}

void pubsub_measure_backlog(struct source *source, struct backlog_query *query)
{
    struct subscription *subscription = subscription_of(source);
    struct monitoring *monitoring = &subscription->monitoring;
    if (clock_now() < monitoring->next_reading) {
        answer(monitoring, query);
        return;
    }
    monitoring->next_reading = clock_now() + READING_LIFE;
    monitoring->values[MONITORED_BACKLOG] = monitoring->values[MONITORED_AGE] = BACKLOG_UNKNOWN;
    weir_error error;
    if (!monitoring->client && connect_to_monitoring(subscription, &error) != WEIR_OK) {
        give_up(subscription, error.message, "");
    }
    struct metric_call *call =
        monitoring->client ? google_call_new(monitoring->client, sizeof *call) : NULL;
    if (!call) {
        answer(monitoring, query);
        return;
    }
    call->call.timeout = WEIR_SECONDS(10);
    call->call.done = on_metric;
    call->subscription = subscription;
    call->query = query;
    ask_or_answer(call, true);
}
