#include "client/redis.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/error.h"

bool redis_matches(const char *address)
{
    return after_prefix(address, "redis://") || after_prefix(address, "rediss://");
}

#if !WEIR_WITH_REDIS

weir_status redis_describe(const char *url, struct redis_name *name, weir_error *error)
{
    (void)url;
    (void)name;
    return error_set(error, WEIR_UNSUPPORTED,
                     "this build of Weir has no Redis: install libhiredis-dev and build it again");
}

#else

/* All that the limit store asks of Redis. */
#define ACL_RULE "~weir:limit:* +select +script|load +evalsha +time +hmget +hset +pexpire"

/* Parts that the URL lacks are NULL. */
struct redis_url {
    char *host, *port, *user, *password, *path, *query, *fragment;
};

static void parts_free(struct redis_url *parts)
{
    char *all[] = {parts->host, parts->port,  parts->user,    parts->password,
                   parts->path, parts->query, parts->fragment};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        curl_free(all[i]);
    }
}

/* The parts must be freed whatever this returns. */
static weir_status split(const char *url, struct redis_url *parts, weir_error *error)
{
    *parts = (struct redis_url){0};
    if (!after_prefix(url, "redis://")) {
        return error_set(
            error, WEIR_UNSUPPORTED,
            "rediss:// is not supported, since Weir does not speak TLS to Redis: run a "
            "TLS tunnel such as stunnel on this host and give its address, as in "
            "redis://127.0.0.1:6379, or keep the limit in PostgreSQL");
    }
    const struct {
        CURLUPart part;
        char **text;
    } wanted[] = {
        {CURLUPART_HOST, &parts->host},         {CURLUPART_PORT, &parts->port},
        {CURLUPART_USER, &parts->user},         {CURLUPART_PASSWORD, &parts->password},
        {CURLUPART_PATH, &parts->path},         {CURLUPART_QUERY, &parts->query},
        {CURLUPART_FRAGMENT, &parts->fragment},
    };
    CURLU *parsed = curl_url();
    CURLUcode code = parsed ? curl_url_set(parsed, CURLUPART_URL, url, CURLU_NON_SUPPORT_SCHEME)
                            : CURLUE_OUT_OF_MEMORY;
    for (size_t i = 0; code == CURLUE_OK && i < COUNT_OF(wanted); i++) {
        CURLUcode got = curl_url_get(parsed, wanted[i].part, wanted[i].text, CURLU_URLDECODE);
        code = got == CURLUE_OUT_OF_MEMORY || got == CURLUE_URLDECODE ? got : CURLUE_OK;
    }
    curl_url_cleanup(parsed);
    if (code == CURLUE_OUT_OF_MEMORY) {
        return error_no_memory(error);
    }
    if (code != CURLUE_OK || !parts->host || !parts->path || parts->query || parts->fragment ||
        parts->path[1 + strspn(parts->path + 1, "0123456789")] ||
        (parts->user && !parts->password)) {
        return error_set(error, WEIR_INVALID,
                         "the Redis URL is not valid: write redis://HOST:PORT/DATABASE, with "
                         ":PASSWORD@ or USER:PASSWORD@ before the host, and @ / # ? %% in a "
                         "password as %%40 %%2F %%23 %%3F %%25");
    }
    return WEIR_OK;
}

static const char *port_of(const struct redis_url *parts)
{
    return parts->port ? parts->port : "6379";
}

static const char *database_of(const struct redis_url *parts)
{
    return parts->path[1] ? parts->path + 1 : "0";
}

static void name_of(const struct redis_url *parts, struct redis_name *name)
{
    snprintf(name->text, sizeof name->text, "redis://%s:%s/%s", parts->host, port_of(parts),
             database_of(parts));
}

weir_status redis_describe(const char *url, struct redis_name *name, weir_error *error)
{
    struct redis_url parts;
    weir_status status = split(url, &parts, error);
    if (status == WEIR_OK) {
        name_of(&parts, name);
    }
    parts_free(&parts);
    return status;
}

/* Inside a script, Redis 7.0 and its successors each have words of their own for NOPERM. */
static bool is_acl_denial(const char *reply)
{
    return after_prefix(reply, "NOPERM") ||
           after_prefix(reply, "ERR The user executing the script") ||
           after_prefix(reply, "ERR ACL failure in script");
}

/* Without the arguments that Redis quotes of a command that it does not know, which may be AUTH. */
static weir_bytes cause_of(const redisReply *reply)
{
    const char *end = strstr(reply->str, ", with args");
    return (weir_bytes){reply->str, end ? (size_t)(end - reply->str) : reply->len};
}

weir_status redis_check(const redisContext *connection, const redisReply *reply, const char *what,
                        weir_error *error)
{
    if (!reply) {
        return !connection || connection->err == REDIS_ERR_OOM
                   ? error_no_memory(error)
                   : error_set(error, WEIR_IO, "%s: %s", what, connection->errstr);
    }
    if (reply->type != REDIS_REPLY_ERROR) {
        return WEIR_OK;
    }
    weir_bytes cause = cause_of(reply);
    if (is_acl_denial(reply->str)) {
        return error_set(error, WEIR_DENIED, "%s: %.*s; give this user the ACL rule " ACL_RULE,
                         what, BYTES_ARG(cause));
    }
    if (after_prefix(reply->str, "NOAUTH") || after_prefix(reply->str, "WRONGPASS")) {
        return error_set(error, WEIR_DENIED,
                         "%s: %.*s (the login goes in the URL: redis://USER:PASSWORD@HOST)", what,
                         BYTES_ARG(cause));
    }
    return error_set(error, WEIR_IO, "%s: %.*s", what, BYTES_ARG(cause));
}

static weir_status check_and_free(redisContext *connection, redisReply *reply, const char *what,
                                  weir_error *error)
{
    weir_status status = redis_check(connection, reply, what, error);
    freeReplyObject(reply);
    return status;
}

static weir_status log_in(redisContext *connection, const struct redis_url *parts, const char *what,
                          weir_error *error)
{
    weir_status status = WEIR_OK;
    if (parts->password) {
        redisReply *reply =
            parts->user && *parts->user
                ? redisCommand(connection, "AUTH %s %s", parts->user, parts->password)
                : redisCommand(connection, "AUTH %s", parts->password);
        status = check_and_free(connection, reply, what, error);
    }
    if (status == WEIR_OK && strcmp(database_of(parts), "0") != 0) {
        redisReply *reply = redisCommand(connection, "SELECT %s", database_of(parts));
        status = check_and_free(connection, reply, what, error);
    }
    return status;
}

static weir_status dial(redisContext **connection, struct redis_url *parts, weir_duration timeout,
                        weir_error *error)
{
    struct redis_name name;
    name_of(parts, &name);
    char what[sizeof name.text + 20];
    snprintf(what, sizeof what, "cannot connect to %s", name.text);
    char *host = parts->host;
    if (*host == '[') {
        *strchrnul(++host, ']') = '\0';
    }
    struct timeval limit = {timeout / WEIR_SECONDS(1), timeout % WEIR_SECONDS(1) / 1000};
    redisContext *made =
        redisConnectWithTimeout(host, (int)strtol(port_of(parts), NULL, 10), limit);
    *connection = made;
    if (!made || made->err || redisSetTimeout(made, limit) != REDIS_OK) {
        return redis_check(made, NULL, what, error);
    }
    fcntl(made->fd, F_SETFD, FD_CLOEXEC);
    return log_in(made, parts, what, error);
}

weir_status redis_connect(redisContext **connection, const char *url, weir_duration timeout,
                          weir_error *error)
{
    *connection = NULL;
    struct redis_url parts;
    weir_status status = split(url, &parts, error);
    if (status == WEIR_OK) {
        status = dial(connection, &parts, timeout, error);
    }
    parts_free(&parts);
    if (status != WEIR_OK) {
        redisFree(*connection);
        *connection = NULL;
    }
    return status;
}

#endif
