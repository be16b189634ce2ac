/* A request's headers. */
#include "client/http.h"

bool http_is_token(unsigned char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' ||
           (c != '\0' && strchr("!#$%&'*+.^_`|~", c));
}

/* Each header is a line that ends in a NUL, in libcurl's spelling: "Name;" has no value. */
void http_add_header(struct http_request *request, const char *name, weir_bytes value)
{
    struct buffer *headers = &request->headers;
    bool valid = *name != '\0';
    size_t size = 0;
    for (; name[size]; size++) {
        valid &= http_is_token((unsigned char)name[size]);
    }
    for (size_t i = 0; i < value.size; i++) {
        valid &= (unsigned char)value.data[i] >= ' ' || value.data[i] == '\t';
    }
    headers->failed |= !valid;
    buffer_add(headers, (weir_bytes){name, size});
    buffer_add_text(headers, value.size > 0 ? ": " : ";");
    buffer_add(headers, value);
    buffer_add_char(headers, '\0');
}

bool http_has_header(const struct http_request *request, const char *name)
{
    const struct buffer *headers = &request->headers;
    for (size_t at = 0; at < headers->size; at += strlen(headers->data + at) + 1) {
        const char *rest = after_prefix(headers->data + at, name);
        if (rest && (*rest == ':' || *rest == ';')) {
            return true;
        }
    }
    return false;
}
