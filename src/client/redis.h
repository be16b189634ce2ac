/* Connecting to Redis, and reading its failures. No text from here holds a password. */
#ifndef WEIR_CLIENT_REDIS_H
#define WEIR_CLIENT_REDIS_H

#include "base/macros.h"

/* redis://... and also rediss://..., which redis_describe refuses. */
bool redis_matches(const char *address);

/* A URL's host, port and database, as in "redis://cache:6379/0", and nothing else of it. */
struct redis_name {
    char text[200];
};

/* Checks redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], with no I/O. WEIR_UNSUPPORTED in a
 * build without hiredis. */
weir_status redis_describe(const char *url, struct redis_name *name, weir_error *error);

#if WEIR_WITH_REDIS
#include <hiredis.h>

/* Blocks, as does each later call, for at most `timeout`. Use it on a thread that blocks SIGPIPE,
 * and close it with redisFree. */
weir_status redis_connect(redisContext **connection, const char *url, weir_duration timeout,
                          weir_error *error);

/* WEIR_OK unless the reply is NULL or an error; then it writes "WHAT: the cause". */
weir_status redis_check(const redisContext *connection, const redisReply *reply, const char *what,
                        weir_error *error);
#endif

#endif
