/* An endpoint's URL, in the parts that a signature covers. */
#ifndef WEIR_CLIENT_AWS_URL_H
#define WEIR_CLIENT_AWS_URL_H

#include "base/arena.h"

struct aws_url {
    const char *text;      /* without any user, password or query, and so fit for a log */
    const char *origin;    /* https://host:port */
    const char *authority; /* as in the Host header */
    const char *host;
    const char *path;
    bool secure;
};

/* Takes http and https. The parts go in the arena. WEIR_INVALID or WEIR_NO_MEMORY. */
weir_status aws_url_parse(struct aws_url *url, struct arena *arena, const char *text);

#endif
