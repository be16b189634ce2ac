/* The reason in a refusal from one of Google's services. */
#ifndef WEIR_CLIENT_GOOGLE_ERROR_H
#define WEIR_CLIENT_GOOGLE_ERROR_H

#include "base/json.h"
#include "client/http.h"

/* Borrowed from the reply and the parser. Any part may be missing. */
struct google_error {
    int status;
    bool from_api;      /* it has the form of an API's error, rather than OAuth's or a proxy's */
    weir_bytes code;    /* PERMISSION_DENIED, invalid_grant */
    weir_bytes message; /* without a full stop at its end */
    weir_bytes reason;  /* an API's finer cause: SERVICE_DISABLED */
    json *details;      /* an API's: an array */
};

struct google_error google_error_read(const struct http_reply *reply, struct json_parser *parser);
/* Writes "HTTP 403 CODE: message", and returns `status`. */
weir_status google_error_describe(const struct google_error *cause, weir_status status,
                                  weir_error *error);

#endif
