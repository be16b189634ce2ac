/* The HTTP sink: a request for each delivery, and a verdict from its reply. */
#include <errno.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/error.h"
#include "io/clock.h"
#include "sink/http/state.h"

#define MAX_IDLE_CONNECTIONS 128 /* to hosts that messages name */

/* Lambda's own limits. Its event may have 6 MB, which these bodies fit unless they need many
 * escapes. */
#define MAX_BATCH 10000
#define MAX_BATCH_BYTES (4 * MIB)

static const struct envelope_form *const forms[] = {
    [ENVELOPE_RAW] = &raw_envelope,       [ENVELOPE_SQSD] = &sqsd_envelope,
    [ENVELOPE_PUBSUB] = &pubsub_envelope, [ENVELOPE_CLOUDEVENTS] = &cloudevents_envelope,
    [ENVELOPE_LAMBDA] = &lambda_envelope, [ENVELOPE_ARRAY] = &array_envelope,
    [ENVELOPE_NDJSON] = &ndjson_envelope,
};

static void deliver(struct sink *sink, struct delivery *delivery)
{
    struct http_sink *http = CONTAINER_OF(sink, struct http_sink, sink);
    delivery->sent_at = NEVER;
    if (http->auth && auth_holds(http->auth, delivery)) {
        return;
    }
    struct http_call *call = request_make(http, delivery);
    if (!call) {
        job_finish(&delivery->job, OUTCOME_DONE);
        return;
    }
    if (http->settings->dry_run) {
        job_finish(&delivery->job, dry_run_print(http, call, delivery));
        return;
    }
    if (http->auth) {
        auth_sign(http->auth, call);
    }
    call->request.once = true; /* the engine sends it again, and pays for that */
    call->done = reply_finish;
    call->sent_at = &delivery->sent_at;
    call->owner = http;
    call->user = delivery;
    delivery->job.state = call;
    http_send(call);
}

static void cancel(struct sink *sink, struct delivery *delivery)
{
    struct http_sink *http = CONTAINER_OF(sink, struct http_sink, sink);
    if (delivery->job.state) {
        http_cancel(delivery->job.state);
    } else if (http->auth) {
        auth_cancel(http->auth, delivery);
    }
}

static void close_sink(struct sink *sink)
{
    struct http_sink *http = CONTAINER_OF(sink, struct http_sink, sink);
    http_client_free(http->client);
    auth_close(http->auth);
    buffer_free(&http->entry);
    builder_free(&http->builder);
    view_free(&http->view);
    buffer_free(&http->rendered);
    json_parser_free(&http->parser);
    arena_free(&http->arena);
    free(http);
}

static bool matches(const struct settings *settings)
{
    return settings->sink &&
           (after_prefix(settings->sink, "http:") || after_prefix(settings->sink, "https:") ||
            after_prefix(settings->sink, "{{"));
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
    if (own->batch_body && own->envelope != ENVELOPE_ARRAY) {
        return error_set(error, WEIR_INVALID, "batch-body: is for envelope array");
    }
    if (own->batch_results && !(http_sends_items(settings) && own->batch_results[0] == '/')) {
        return error_set(error, WEIR_INVALID,
                         "batch-results: is a JSON Pointer such as /data, for envelope array or "
                         "ndjson");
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
    weir_status status = statuses_make(&http->statuses, &http->form->statuses, settings, error);
    if (status == WEIR_OK) {
        status = rules_parse(&http->rules, &http->arena, &http_settings(settings)->verdicts, error);
    }
    if (status == WEIR_OK) {
        status = auth_check(settings, error);
    }
    if (status == WEIR_OK) {
        status = batch_items_init(&http->builder.items, &http->arena, settings, error);
    }
    return status == WEIR_OK ? check_options(settings, error) : status;
}

static weir_status describe(const struct settings *settings, struct sink_traits *traits,
                            weir_error *error)
{
    const struct http_settings *own = http_settings(settings);
    *traits = (struct sink_traits){
        .grouping = GROUP_SINGLE,
        .descriptors = 1,
        .announces_limits = own->rate_headers,
        .gives_results = true,
        .wanted = {.of_sqs = own->envelope != ENVELOPE_RAW && !http_sends_items(settings),
                   .of_pubsub = own->envelope == ENVELOPE_PUBSUB}};
    uint32_t usual_batch = forms[own->envelope]->usual_batch;
    if (usual_batch > 0) {
        traits->grouping = GROUP_BATCH;
        traits->one_request = true;
        traits->linger = settings->linger;
        traits->one_per_key = http_sends_items(settings); /* Lambda's reply can keep an order */
        traits->max_messages = settings->batch ? MAX_BATCH : usual_batch;
        traits->max_bytes = MAX_BATCH_BYTES;
    }
    struct http_sink trial = {0};
    weir_status status = read_settings(&trial, settings, error);
    arena_free(&trial.arena);
    return status;
}

static weir_status probe(const struct http_sink *http, struct http_options options, const char *url,
                         weir_error *error)
{
    options.connect_only = true;
    struct http_request request = {.url = url};
    struct http_reply reply;
    weir_status status = http_exchange(&options, &request, NULL, &reply);
    buffer_free(&reply.body);
    return status == WEIR_OK ? WEIR_OK : reply_explain_fault(http, url, &reply, error);
}

/* What the URL says of how to connect. A proxy would hide the address that is dialled. */
static weir_status choose_route(const struct http_sink *http, struct http_options *options,
                                bool probing, weir_error *error)
{
    const struct request_templates *templates = http->templates;
    if (templates->url.host_varies) {
        options->direct = true;
        options->guard = options->unix_socket ? NULL : &templates->guard;
        options->max_idle = MAX_IDLE_CONNECTIONS;
        return WEIR_OK;
    }
    options->direct = templates->sample.loopback;
    return probing ? probe(http, *options, templates->sample.origin, error) : WEIR_OK;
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
        .connect_timeout = own->connect_timeout,
        .client_cert = own->client_cert,
        .client_key = own->client_key,
    };
    reply_set_options(http, &options);
    weir_status status = auth_check_certificate(context->settings, error);
    if (status == WEIR_OK && !context->settings->dry_run) {
        status = auth_open(&http->auth, context, &http->templates->sample, error);
    }
    if (status == WEIR_OK) {
        status = choose_route(http, &options, context->probing, error);
    }
    return status == WEIR_OK ? http_client_new(&http->client, context->loop, &options, error)
                             : status;
}

static weir_status open_sink(struct sink **sink, const struct adapter_context *context,
                             const struct sink_traits *traits, weir_error *error)
{
    static const struct sink_ops ops = {.deliver = deliver,
                                        .cancel = cancel,
                                        .host = request_host,
                                        .batch_key = request_batch_key,
                                        .close = close_sink};
    const struct settings *settings = context->settings;
    struct http_sink *http = calloc(1, sizeof *http);
    if (!http) {
        return error_no_memory(error);
    }
    const char *type = http_settings(settings)->content_type;
    const char *usual_type = context->source->traits.plain_text && !settings->body
                                 ? "text/plain; charset=utf-8"
                                 : "application/json";
    http->sink = (struct sink){.ops = &ops, .traits = *traits};
    http->templates = traits->templates;
    http->input_ends = context->source->traits.ends;
    templates_warn(http->templates, context->logger);
    http->rate_headers =
        (struct rate_header_reader){.obeys = traits->announces_limits, .logger = context->logger};
    http->builder = (struct request_builder){
        .settings = settings,
        .source_name = context->source->traits.name,
        .content_type = type ? type : usual_type,
    };
    if (settings->body || context->source->traits.json) {
        http->builder.items.bodies = BODIES_JSON;
    } else if (context->source->traits.plain_text) {
        http->builder.items.bodies = BODIES_TEXT;
    }
    http->batch_seed = (uint64_t)clock_now() ^ (uintptr_t)http;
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

const struct sink_kind http_sink = {.options = &http_option_set,
                                    .matches = matches,
                                    .describe = describe,
                                    .compile = templates_compile,
                                    .open = open_sink};
