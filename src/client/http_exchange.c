/* The call that blocks: a client on a loop of its own, for one request. */
#include <stdio.h>

#include "base/error.h"
#include "client/http.h"

struct exchange {
    struct http_reply *reply;
    bool done;
};

static void on_done(struct http_call *call)
{
    struct exchange *exchange = call->user;
    *exchange->reply = call->reply;
    const char *date = http_reply_header(call, "Date");
    snprintf(exchange->reply->date, sizeof exchange->reply->date, "%s", date ? date : "");
    call->reply.body = (struct buffer){0};
    exchange->done = true;
}

static void await(struct http_call *call, struct loop *loop, const atomic_bool *closing,
                  struct http_reply *reply)
{
    struct exchange exchange = {.reply = reply};
    call->done = on_done;
    call->user = &exchange;
    http_send(call);
    while (!exchange.done) {
        if (closing && atomic_load(closing)) {
            http_cancel(call);
        } else {
            loop_turn(loop, WEIR_MILLIS(50));
        }
    }
    call->user = NULL;
}

weir_status http_exchange(const struct http_options *options, struct http_request *request,
                          const atomic_bool *closing, struct http_reply *reply)
{
    *reply = (struct http_reply){.fault = HTTP_UNSENT};
    struct loop loop;
    if (loop_open(&loop, &reply->error) == WEIR_OK) {
        struct http_client *client = NULL;
        if (http_client_new(&client, &loop, options, &reply->error) == WEIR_OK) {
            struct http_call *call = http_call_new(client);
            if (call) {
                call->request = *request;
                request->headers = (struct buffer){0};
                await(call, &loop, closing, reply);
            } else {
                error_no_memory(&reply->error);
            }
        }
        http_client_free(client);
        loop_close(&loop);
    }
    buffer_free(&request->headers);
    return reply->fault == HTTP_ANSWERED ? WEIR_OK : reply->error.status;
}
