#include "client/redis.h"

#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/error.h"
#include "client/url.h"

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

static bool is_valid(const struct url *url)
{
    const char *database = url->path + 1;
    bool numbered = database[strspn(database, "0123456789")] == '\0';
    return numbered && !url->query && !url->fragment && (url->password || !url->user);
}

static weir_status split(const char *text, struct url *url, struct arena *arena, weir_error *error)
{
    if (!after_prefix(text, "redis://")) {
        return error_set(
            error, WEIR_UNSUPPORTED,
            "rediss:// is not supported, since Weir does not speak TLS to Redis: run a "
            "TLS tunnel such as stunnel on this host and give its address, as in "
            "redis://127.0.0.1:6379, or keep the limit in PostgreSQL");
    }
    weir_status status = url_parse(url, arena, text, error);
    if (status == WEIR_INVALID || (status == WEIR_OK && !is_valid(url))) {
        return error_set(error, WEIR_INVALID,
                         "the Redis URL is not valid: write redis://HOST:PORT/DATABASE, with "
                         ":PASSWORD@ or USER:PASSWORD@ before the host, and @ / # ? %% in a "
                         "password as %%40 %%2F %%23 %%3F %%25");
    }
    return status;
}

static const char *port_of(const struct url *parts)
{
    return parts->port ? parts->port : "6379";
}

static const char *database_of(const struct url *parts)
{
    return parts->path[1] ? parts->path + 1 : "0";
}

static void name_of(const struct url *parts, struct redis_name *name)
{
    snprintf(name->text, sizeof name->text, "redis://%s:%s/%s", parts->host, port_of(parts),
             database_of(parts));
}

weir_status redis_describe(const char *url, struct redis_name *name, weir_error *error)
{
    struct arena arena = {0};
    struct url parts;
    weir_status status = split(url, &parts, &arena, error);
    if (status == WEIR_OK) {
        name_of(&parts, name);
    }
    arena_free(&arena);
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

static weir_status log_in(redisContext *connection, const struct url *parts, const char *what,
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

static weir_status dial(redisContext **connection, const struct url *parts, weir_duration timeout,
                        weir_error *error)
{
    struct redis_name name;
    name_of(parts, &name);
    char what[sizeof name.text + 20];
    snprintf(what, sizeof what, "cannot connect to %s", name.text);
    char host[NI_MAXHOST];
    const char *bare = parts->host + strspn(parts->host, "["); /* an IPv6 address has brackets */
    snprintf(host, sizeof host, "%.*s", (int)strcspn(bare, "]"), bare);
    struct timeval limit = {.tv_sec = timeout / WEIR_SECONDS(1),
                            .tv_usec = timeout % WEIR_SECONDS(1) / 1000};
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
    struct arena arena = {0};
    struct url parts;
    weir_status status = split(url, &parts, &arena, error);
    if (status == WEIR_OK) {
        status = dial(connection, &parts, timeout, error);
    }
    arena_free(&arena);
    if (status != WEIR_OK) {
        redisFree(*connection);
        *connection = NULL;
    }
    return status;
}

#endif
