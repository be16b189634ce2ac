/* Calls to one of Google's REST services, with a token on each. On the loop's thread. */
#ifndef WEIR_CLIENT_GOOGLE_CLIENT_H
#define WEIR_CLIENT_GOOGLE_CLIENT_H

#include "base/json.h"
#include "base/log.h"
#include "client/http.h"

enum google_result {
    GOOGLE_OK,
    GOOGLE_DEADLINE,  /* the service's, or ours before any reply began */
    GOOGLE_TRANSIENT, /* it may work later */
    GOOGLE_INVALID,   /* the service will never take this request */
    GOOGLE_DENIED,    /* to this identity */
    GOOGLE_NOT_FOUND,
    GOOGLE_UNIDENTIFIED /* the credentials give no token that the service takes */
};

/* What a denial is due to. */
enum google_denial {
    GOOGLE_BY_ROLE,
    GOOGLE_BY_SCOPE, /* of the token */
    GOOGLE_BY_QUOTA_PROJECT,
    GOOGLE_BY_OTHER /* such as a disabled API; the service's words have the remedy */
};

/* Borrowed until `done` returns. */
struct google_reply {
    enum google_result result;
    enum http_fault fault;
    enum google_denial denial; /* with GOOGLE_DENIED */
    bool awaits_metadata;      /* with GOOGLE_TRANSIENT: the metadata server is not serving yet */
    weir_bytes body;
    json *details;    /* of the service's error: an array, or NULL */
    weir_error error; /* the cause, unless GOOGLE_OK */
};

/* The first member of the caller's own struct. It can be sent again and again. */
struct google_call {
    const char *url;    /* borrowed */
    struct buffer body; /* JSON to POST; if it is empty, the call is a GET */
    weir_duration timeout;
    weir_duration server_timeout; /* when the service should give up; 0: its own choice */
    /* Called exactly once for each send, perhaps before that returns. It may free the call. */
    void (*done)(struct google_call *call, const struct google_reply *reply);

    /* The client's own. */
    struct link link;
    struct google_client *client;
    struct http_call *http;
    uint64_t generation; /* of the token that it carries */
    unsigned refusals;
};

struct google_options {
    const char *scope; /* NULL sends no credentials, as for an emulator */
    struct http_options http;
    const struct logger *logger;
};

/* Finds the credentials, and makes no request. */
weir_status google_client_new(struct google_client **client, struct loop *loop,
                              const struct google_options *options, weir_error *error);
/* Frees its calls too, without `done`. Takes NULL. */
void google_client_free(struct google_client *client);
/* Who it calls as, for an error. */
const char *google_client_identity(const struct google_client *client);

/* `size` zeroed bytes that start with a call. NULL without memory. */
void *google_call_new(struct google_client *client, size_t size);
/* If it is open, it is dropped without `done`. */
void google_call_free(struct google_call *call);
void google_send(struct google_call *call);

#endif
