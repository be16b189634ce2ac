/* What each way of authorizing a request gives auth.c. */
#ifndef WEIR_SINK_HTTP_AUTH_METHOD_H
#define WEIR_SINK_HTTP_AUTH_METHOD_H

#include "client/credential_cache.h"
#include "client/http.h"
#include "client/url.h"
#include "sink/http/settings.h"

/* `self` is `size` bytes of the method's own, which start as zeros. */
struct auth_method {
    const char *name; /* for the log */
    size_t size;
    /* Reads variables and files, and makes no request. `close` follows whatever it returns. */
    weir_status (*open)(void *self, const struct settings *settings, const struct url *url,
                        weir_error *error);
    void (*close)(void *self);

    /* As in credential_provider. WEIR_IO or WEIR_TIMEOUT if asking again may help. */
    weir_status (*fetch)(void *self, const atomic_bool *closing, weir_error *error);
    struct credential_life (*adopt)(void *self);

    void (*sign)(void *self, struct http_call *call);
    /* Whether the reply refuses the credentials themselves. NULL where 401 says so. */
    bool (*is_refusal)(void *self, struct http_call *call);
};

extern const struct auth_method oauth2_method, google_method, aws_method;

#endif
