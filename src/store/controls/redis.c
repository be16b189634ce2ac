/* Pauses and overrides in Redis. The key and the commands are those that a limit store's ACL rule
 * allows. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "client/redis.h"
#include "io/thread.h"
#include "store/controls/control_store.h"

#if !WEIR_WITH_REDIS

weir_status redis_controls_new(struct control_store **store, const char *address, const char *name,
                               weir_error *error)
{
    (void)store;
    (void)name;
    return redis_describe(address, &(struct redis_name){0}, error);
}

#else

#define TIMEOUT WEIR_SECONDS(2)
#define KEY "weir:limit:{%s}:controls"

static const char swap_script[] = "local old = redis.call('HMGET', KEYS[1], 'controls')[1]\n"
                                  "if old and old ~= ARGV[1] then return 0 end\n"
                                  "redis.call('HSET', KEYS[1], 'controls', ARGV[2])\n"
                                  "return 1\n";

struct redis_controls {
    struct control_store store;
    const char *address, *name;
    redisContext *redis; /* NULL until it is used, and after a failure */
};

static struct redis_controls *self_of(struct control_store *store)
{
    return CONTAINER_OF(store, struct redis_controls, store);
}

/* Connects if need be. The caller frees a reply of the wanted type; after a failure there is none.
 */
static weir_status call(struct redis_controls *self, redisReply **reply, int type,
                        weir_error *error, const char *format, ...)
{
    sigset_t before;
    thread_block_sigpipe(&before);
    *reply = NULL;
    weir_status status =
        self->redis ? WEIR_OK : redis_connect(&self->redis, self->address, TIMEOUT, error);
    if (status == WEIR_OK) {
        va_list arguments;
        va_start(arguments, format);
        *reply = redisvCommand(self->redis, format, arguments);
        va_end(arguments);
        status = redis_check(self->redis, *reply, self->store.label, error);
    }
    thread_restore_sigpipe(&before);
    if (status == WEIR_OK && *reply && (*reply)->type == type) {
        return WEIR_OK;
    }
    freeReplyObject(*reply);
    redisFree(self->redis);
    self->redis = NULL;
    if (status != WEIR_OK) {
        return status;
    }
    return error_set(error, WEIR_IO, "%s does not answer as Redis does", self->store.label);
}

static weir_status read_text(struct control_store *store, struct buffer *text, weir_error *error)
{
    struct redis_controls *self = self_of(store);
    redisReply *reply;
    weir_status status =
        call(self, &reply, REDIS_REPLY_ARRAY, error, "HMGET " KEY " controls", self->name);
    buffer_clear(text);
    if (status != WEIR_OK) {
        return status;
    }
    if (reply->elements == 1 && reply->element[0]->type == REDIS_REPLY_STRING) {
        buffer_add(text, (weir_bytes){reply->element[0]->str, reply->element[0]->len});
    }
    freeReplyObject(reply);
    return text->failed ? error_no_memory(error) : WEIR_OK;
}

static weir_status swap(struct control_store *store, weir_bytes old, weir_bytes text, bool *swapped,
                        weir_error *error)
{
    struct redis_controls *self = self_of(store);
    redisReply *script;
    redisReply *reply;
    *swapped = false;
    weir_status status =
        call(self, &script, REDIS_REPLY_STRING, error, "SCRIPT LOAD %s", swap_script);
    if (status != WEIR_OK) {
        return status;
    }
    status = call(self, &reply, REDIS_REPLY_INTEGER, error, "EVALSHA %s 1 " KEY " %b %b",
                  script->str, self->name, old.data, old.size, text.data, text.size);
    freeReplyObject(script);
    if (status == WEIR_OK) {
        *swapped = reply->integer == 1;
        freeReplyObject(reply);
    }
    return status;
}

static void close_store(struct control_store *store)
{
    workers_free(store->workers);
    redisFree(self_of(store)->redis);
    free(self_of(store));
}

weir_status redis_controls_new(struct control_store **store, const char *address, const char *name,
                               weir_error *error)
{
    static const struct control_store_ops ops = {
        .read = read_text, .swap = swap, .close = close_store};
    struct redis_name server;
    weir_status status = redis_describe(address, &server, error);
    if (status != WEIR_OK) {
        return status;
    }
    struct redis_controls *self = malloc(sizeof *self);
    if (!self) {
        return error_no_memory(error);
    }
    *self = (struct redis_controls){.store.ops = &ops, .address = address, .name = name};
    snprintf(self->store.label, sizeof self->store.label, "%s", server.text);
    *store = &self->store;
    return WEIR_OK;
}

#endif
