#include "client/google/error.h"

#include "base/error.h"

struct google_error google_error_read(const struct http_reply *reply, struct json_parser *parser)
{
    json *root;
    json_parse(parser, buffer_bytes(&reply->body), &root, NULL);
    json *inner = json_member(root, "error");
    struct google_error error = {.status = reply->status, .from_api = json_is_object(inner)};
    if (error.from_api) {
        error.code = json_string(json_member(inner, "status"));
        error.message = json_string(json_member(inner, "message"));
        error.details = json_member(inner, "details");
    } else {
        error.code = json_string(inner);
        error.message = json_string(json_member(root, "error_description"));
    }
    for (size_t i = 0; i < json_length(error.details) && !error.reason.data; i++) {
        error.reason = json_string(json_member(json_element(error.details, i), "reason"));
    }
    if (error.message.size > 0 && error.message.data[error.message.size - 1] == '.') {
        error.message.size--;
    }
    return error;
}

weir_status google_error_describe(const struct google_error *cause, weir_status status,
                                  weir_error *error)
{
    return error_set(error, status, "HTTP %d%s%.*s%s%.*s", cause->status,
                     cause->code.size > 0 ? " " : "", BYTES_ARG(cause->code),
                     cause->message.size > 0 ? ": " : "", QUOTE_ARG(cause->message));
}
