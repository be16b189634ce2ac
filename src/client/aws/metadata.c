/* Credentials from the platform: a container's endpoint (ECS, EKS Pod Identity), or IMDSv2. */
#include "base/error.h"
#include "base/text.h"
#include "client/aws/providers.h"
#include "client/http.h"
#include "client/url.h"
#include "io/clock.h"
#include "io/system.h"

#define ECS_HOST "169.254.170.2"
#define ROLES_PATH "/latest/meta-data/iam/security-credentials/"

/* Away from EC2 nothing answers, and a user without credentials waits that long to be told. */
#define CONNECT_TIMEOUT WEIR_SECONDS(1)
#define CALL_TIMEOUT WEIR_SECONDS(5)
#define AGENT_START_TIME WEIR_SECONDS(20)

struct metadata_query {
    const char *who;
    const char *method;
    const char *url;
    const char *header; /* sent if it has a value */
    weir_bytes value;
    bool may_be_absent; /* so one failure to connect is enough */

    weir_bytes answer; /* in the config's arena */
    bool absent;
};

static bool may_pass(const struct http_reply *reply)
{
    return reply->fault != HTTP_ANSWERED || reply->status >= 500 || reply->status == 429;
}

/* A new pod may start before its agent listens. A refresh is tried again by the cache. */
static bool try_again(const struct aws_lookup *lookup, const struct http_reply *reply,
                      weir_time began, int *tries)
{
    bool starting = lookup->search->provider == AWS_ANY_PROVIDER;
    if (starting && reply->fault == HTTP_UNREACHABLE && clock_now() - began < AGENT_START_TIME) {
        return aws_try_again(lookup, 1);
    }
    return aws_try_again(lookup, ++*tries);
}

/* An agent explains itself in JSON or in plain text. A page of HTML says no more than its status.
 */
static void explain_refusal(const struct metadata_query *query, const struct http_reply *reply,
                            weir_status status, weir_error *error)
{
    weir_bytes words = bytes_trim(buffer_bytes(&reply->body));
    weir_bytes secret = query->value;
    bool has_secret = secret.size > 0 && memmem(words.data, words.size, secret.data, secret.size);
    if (has_secret || after_prefix(words.data, "<")) {
        words.size = 0;
    }
    error_format(error, status, "cannot get AWS credentials from %s: HTTP status %d%s%.*s",
                 query->who, reply->status, words.size > 0 ? ": " : "", QUOTE_ARG(words));
}

static weir_status ask(struct aws_lookup *lookup, struct metadata_query *query)
{
    if (!query->url) {
        return error_no_memory(lookup->error);
    }
    struct http_options options = {.direct = true, .connect_timeout = CONNECT_TIMEOUT};
    struct http_reply reply = {0};
    weir_status status;
    int tries = 0;
    weir_time began = clock_now();
    do {
        struct http_request request = {
            .method = query->method, .url = query->url, .timeout = CALL_TIMEOUT};
        if (query->value.size > 0) {
            http_add_header(&request, query->header, query->value);
        }
        buffer_free(&reply.body);
        status = http_exchange(&options, &request, lookup->search->closing, &reply);
        query->absent = query->may_be_absent && reply.fault == HTTP_UNREACHABLE;
    } while (may_pass(&reply) && !query->absent && try_again(lookup, &reply, began, &tries));

    if (status != WEIR_OK) {
        error_format(lookup->error, status, "cannot get AWS credentials from %s: %s", query->who,
                     reply.error.message);
    } else if (reply.status != 200) {
        query->absent = query->may_be_absent && !may_pass(&reply);
        status = may_pass(&reply) ? WEIR_IO : WEIR_DENIED;
        explain_refusal(query, &reply, status, lookup->error);
    } else {
        query->answer = arena_copy(&lookup->config.arena, bytes_trim(buffer_bytes(&reply.body)));
        status = query->answer.data ? WEIR_OK : error_no_memory(lookup->error);
    }
    buffer_free(&reply.body);
    return status;
}

/* The token and the credentials travel in the clear only to the host's own agent. */
static weir_status check_container_url(struct aws_lookup *lookup, const char *text)
{
    struct url url;
    weir_status status =
        text ? url_parse_http(&url, &lookup->config.arena, text, NULL) : WEIR_NO_MEMORY;
    if (status == WEIR_NO_MEMORY) {
        return error_no_memory(lookup->error);
    }
    if (status == WEIR_OK &&
        (url.secure || url.loopback || strcmp(url.host, ECS_HOST) == 0 ||
         strcmp(url.host, "169.254.170.23") == 0 || strcmp(url.host, "[fd00:ec2::23]") == 0)) {
        return WEIR_OK;
    }
    return error_set(lookup->error, WEIR_INVALID,
                     "AWS_CONTAINER_CREDENTIALS_FULL_URI must be an https:// URL, or an http:// "
                     "one on loopback or on the address of the ECS or EKS agent");
}

weir_status aws_ask_container(struct aws_lookup *lookup)
{
    const char *path = system_variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *token_file = system_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    struct metadata_query query = {
        .who = "the container's endpoint",
        .method = "GET",
        .url = system_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI"),
        .header = "Authorization",
        .value = bytes_of(system_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN")),
    };
    if (path) {
        query.url =
            arena_format(&lookup->config.arena, "http://" ECS_HOST "/%s", path + (*path == '/'))
                .data;
    } else if (!query.url) {
        return WEIR_OK;
    }
    struct buffer token = {0};
    weir_status status = check_container_url(lookup, query.url);
    if (status == WEIR_OK && token_file) {
        status = system_read_file(token_file, AWS_MAX_FILE_SIZE, &token, lookup->error);
        query.value = text_without_bom(buffer_bytes(&token));
    }
    if (status == WEIR_OK) {
        query.value = bytes_trim(query.value);
        status = ask(lookup, &query);
    }
    if (status == WEIR_OK) {
        status = aws_credentials_from_json(lookup->found, query.who, query.answer, lookup->error);
    }
    buffer_free(&token);
    return status;
}

static const char *instance_url(struct aws_config *config, const char *path, weir_bytes role)
{
    const char *mode = aws_config_value(config, "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE",
                                        "ec2_metadata_service_endpoint_mode");
    const char *base = aws_config_value(config, "AWS_EC2_METADATA_SERVICE_ENDPOINT",
                                        "ec2_metadata_service_endpoint");
    if (!base) {
        bool six = bytes_is_word(bytes_of(mode), "IPv6");
        base = six ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
    }
    weir_bytes root = url_without_final_slash(base);
    return arena_format(&config->arena, "%.*s%s%.*s", (int)root.size, root.data, path,
                        BYTES_ARG(role))
        .data;
}

weir_status aws_ask_instance(struct aws_lookup *lookup)
{
    if (bytes_is_word(bytes_trim(bytes_of(system_variable("AWS_EC2_METADATA_DISABLED"))), "true")) {
        return WEIR_OK;
    }
    struct metadata_query query = {
        .who = "the instance's metadata service",
        .method = "PUT",
        .url = instance_url(&lookup->config, "/latest/api/token", (weir_bytes){0}),
        .header = "X-aws-ec2-metadata-token-ttl-seconds",
        .value = bytes_of("300"),
        .may_be_absent = lookup->search->provider == AWS_ANY_PROVIDER,
    };
    weir_status status = ask(lookup, &query);
    if (status == WEIR_TIMEOUT && !query.absent) {
        return error_set(lookup->error, status,
                         "cannot get AWS credentials: %s gave no token; in a container, the "
                         "instance needs a metadata hop limit of 2",
                         query.who);
    }
    if (status == WEIR_OK) {
        query.method = "GET";
        query.url = instance_url(&lookup->config, ROLES_PATH, (weir_bytes){0});
        query.header = "X-aws-ec2-metadata-token";
        query.value = query.answer;
        status = ask(lookup, &query);
    }
    if (status == WEIR_OK) {
        query.url = instance_url(&lookup->config, ROLES_PATH, bytes_cut(&query.answer, '\n'));
        status = ask(lookup, &query);
    }
    if (status == WEIR_OK) {
        status = aws_credentials_from_json(lookup->found, query.who, query.answer, lookup->error);
    }
    return query.absent ? WEIR_OK : status;
}
