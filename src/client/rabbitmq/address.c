#include "client/rabbitmq/address.h"

#include <curl/curl.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/units.h"
#include "client/url.h"

#define PORT 5672
#define SECURE_PORT 5671
#define DEFAULT_HEARTBEAT 30
#define MAX_HEARTBEAT 3600

/* The parameters of every address, as RabbitMQ's own clients name them. */
enum { CA_FILE, CERT_FILE, KEY_FILE, HEARTBEAT, COMMON_COUNT };

struct query {
    struct rabbitmq_parameter *own;
    size_t own_count;
    struct rabbitmq_parameter common[COMMON_COUNT];
};

bool rabbitmq_is_address(const char *text)
{
    return after_prefix(text, "amqp://") || after_prefix(text, "amqps://");
}

weir_bytes rabbitmq_unescape(struct arena *arena, weir_bytes text)
{
    if (text.size == 0) {
        return bytes_of("");
    }
    int size = 0;
    char *decoded = curl_easy_unescape(NULL, text.data, (int)text.size, &size);
    weir_bytes copy = {0};
    if (decoded) {
        copy = arena_copy(arena, (weir_bytes){decoded, (size_t)size});
    }
    curl_free(decoded);
    return copy;
}

static struct rabbitmq_parameter *parameter_at(struct query *query, size_t index)
{
    if (index < query->own_count) {
        return &query->own[index];
    }
    index -= query->own_count;
    return index < COMMON_COUNT ? &query->common[index] : NULL;
}

/* It does not quote the name, which may be the tail of a password with a question mark in it. */
static weir_status refuse_parameter(struct query *query, weir_error *error)
{
    struct buffer names = {0};
    for (size_t i = 0; parameter_at(query, i); i++) {
        buffer_format(&names, "%s%s", i > 0 ? ", " : "", parameter_at(query, i)->name);
    }
    error_format(error, WEIR_INVALID, "after the ? come NAME=VALUE pairs, and the names are %s",
                 buffer_bytes(&names).data);
    buffer_free(&names);
    return WEIR_INVALID;
}

static weir_status read_query(struct query *query, weir_bytes rest, weir_error *error)
{
    while (rest.size > 0) {
        weir_bytes value = bytes_cut(&rest, '&');
        weir_bytes name = bytes_cut(&value, '=');
        struct rabbitmq_parameter *parameter;
        size_t i = 0;
        while ((parameter = parameter_at(query, i)) && !bytes_is_word(name, parameter->name)) {
            i++;
        }
        if (!parameter || !value.data) {
            return refuse_parameter(query, error);
        }
        parameter->value = value;
    }
    return WEIR_OK;
}

static weir_status read_heartbeat(weir_bytes text, int *heartbeat, weir_error *error)
{
    double seconds = DEFAULT_HEARTBEAT;
    if (text.data && (!number_take(&text, &seconds) || text.size > 0 || seconds < 1 ||
                      seconds > MAX_HEARTBEAT)) {
        return error_set(error, WEIR_INVALID, "heartbeat is a number of seconds from 1 to %d",
                         MAX_HEARTBEAT);
    }
    *heartbeat = (int)seconds;
    return WEIR_OK;
}

static weir_status read_files(struct rabbitmq_address *address, struct arena *arena,
                              const struct query *query, weir_error *error)
{
    const char **paths[] = {[CA_FILE] = &address->ca_file,
                            [CERT_FILE] = &address->cert_file,
                            [KEY_FILE] = &address->key_file};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        const struct rabbitmq_parameter *parameter = &query->common[i];
        if (!parameter->value.data) {
            continue;
        }
        if (!address->secure) {
            return error_set(error, WEIR_INVALID, "%s is for amqps://", parameter->name);
        }
        *paths[i] = rabbitmq_unescape(arena, parameter->value).data;
        if (!*paths[i]) {
            return error_no_memory(error);
        }
    }
    if (address->key_file && !address->cert_file) {
        return error_set(error, WEIR_INVALID, "keyfile needs certfile");
    }
    return WEIR_OK;
}

static weir_status read_server(struct rabbitmq_address *address, struct arena *arena,
                               weir_bytes text, weir_error *error)
{
    struct url url;
    const char *copy = arena_copy(arena, text).data;
    weir_status status = copy ? url_parse(&url, arena, copy, error) : error_no_memory(error);
    if (status != WEIR_OK) {
        return status;
    }
    weir_bytes host = bytes_of(url.host);
    if (*host.data == '[') {
        host = (weir_bytes){host.data + 1, host.size - 2};
    }
    bool secure = strcmp(url.scheme, "amqps") == 0;
    *address = (struct rabbitmq_address){
        .host = arena_copy(arena, host).data,
        .vhost = url.path[1] ? rabbitmq_unescape(arena, bytes_of(url.path + 1)).data : "/",
        .user = url.user ? url.user : "guest",
        .password = url.password ? url.password : "guest",
        .label = url.origin,
        .port = secure ? SECURE_PORT : PORT,
        .secure = secure,
    };
    if (url.port) {
        address->port = (int)strtol(url.port, NULL, 10);
    }
    return address->host && address->vhost ? WEIR_OK : error_no_memory(error);
}

weir_status rabbitmq_address_parse(struct rabbitmq_address *address, struct arena *arena,
                                   const char *option, const char *text,
                                   struct rabbitmq_parameter *own, size_t own_count,
                                   weir_error *error)
{
    if (!WEIR_WITH_RABBITMQ) {
        return error_set(error, WEIR_UNSUPPORTED,
                         "this build of Weir has no RabbitMQ: install librabbitmq-dev and build it "
                         "again");
    }
    struct query query = {.own = own,
                          .own_count = own_count,
                          .common = {[CA_FILE] = {.name = "cacertfile"},
                                     [CERT_FILE] = {.name = "certfile"},
                                     [KEY_FILE] = {.name = "keyfile"},
                                     [HEARTBEAT] = {.name = "heartbeat"}}};
    weir_bytes rest = bytes_of(text);
    weir_error cause;
    weir_status status = read_server(address, arena, bytes_cut(&rest, '?'), &cause);
    if (status == WEIR_OK) {
        status = read_query(&query, rest, &cause);
    }
    if (status == WEIR_OK) {
        status = read_files(address, arena, &query, &cause);
    }
    if (status == WEIR_OK) {
        status = read_heartbeat(query.common[HEARTBEAT].value, &address->heartbeat, &cause);
    }
    return status == WEIR_OK ? WEIR_OK : error_set(error, status, "%s: %s", option, cause.message);
}
