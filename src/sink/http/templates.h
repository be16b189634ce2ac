/* The options that shape a request, compiled and checked against each other. */
#ifndef WEIR_SINK_HTTP_TEMPLATES_H
#define WEIR_SINK_HTTP_TEMPLATES_H

#include "client/address.h"
#include "client/url.h"
#include "port/sink.h"
#include "port/template.h"

struct header_template {
    const char *name;
    struct template value;
    bool has_variable;
};

struct request_templates {
    struct template url, method;
    struct url sample; /* with a plain value for each placeholder */
    struct header_template *headers;
    size_t header_count;
    const struct template *body, *secret; /* NULL unless given */
    bool body_is_lines;
    bool head_varies; /* the URL, the method, a header or the secret has a placeholder */
    bool withholds;   /* a part of each message is left out */
    struct address_guard guard;
};

/* The `compile` of the HTTP sink. */
weir_status templates_compile(const struct settings *settings, struct arena *arena,
                              struct sink_traits *traits, weir_error *error);
void templates_warn(const struct request_templates *templates, const struct logger *logger);

/* Puts it in upper case. False unless it is a token. */
bool method_normalize(char *method, size_t size);

#endif
