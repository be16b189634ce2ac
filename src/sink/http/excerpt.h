/* The start of a reply, for a log line or a dead letter. */
#ifndef WEIR_SINK_HTTP_EXCERPT_H
#define WEIR_SINK_HTTP_EXCERPT_H

#include "client/http.h"
#include "sink/http/settings.h"

#define MAX_EXCERPT 200

struct excerpt {
    char text[MAX_EXCERPT + 1];
};

/* The start of a text, on one line. */
struct excerpt excerpt_start(weir_bytes text);
/* Stars out the words of a secret in the excerpt of that text. */
void excerpt_hide(struct excerpt *excerpt, weir_bytes text, weir_bytes secret);

/* Receivers echo what they were sent. So whatever in it may be a secret from the request's URL,
 * a variable, a header that the user added or one that holds credentials is starred out. */
struct excerpt excerpt_of(weir_bytes reply, const struct http_request *request,
                          const struct settings *settings);

#endif
