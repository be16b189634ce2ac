/* A URL, split into its parts. */
#ifndef WEIR_CLIENT_URL_H
#define WEIR_CLIENT_URL_H

#include "base/arena.h"

struct url {
    /* A part that the URL lacks is NULL. The path is at least "/". */
    const char *scheme; /* in lower case */
    const char *user;   /* percent-decoded, as is the password */
    const char *password;
    const char *host; /* an IPv6 address keeps its brackets */
    const char *port; /* NULL also for the default port of http or https */
    const char *path;
    const char *query;
    const char *fragment;

    /* These have no user, password or query. */
    const char *authority; /* host:port, as in the Host header */
    const char *origin;    /* https://host:port: all that is safe to show of any URL */
    const char *text;      /* the origin and the path */

    bool secure; /* https */
    bool loopback;
    bool link_local; /* 169.254.0.0/16, where a cloud's machines have their metadata service */
};

/* Takes any scheme. The parts go in the arena. WEIR_NO_MEMORY, or WEIR_INVALID with a cause that
 * does not quote the URL. */
weir_status url_parse(struct url *url, struct arena *arena, const char *text, weir_error *error);
/* Likewise, for http and https alone. */
weir_status url_parse_http(struct url *url, struct arena *arena, const char *text,
                           weir_error *error);

/* As url.origin, in lower case, of an http or https URL that is known to parse. It is quick. */
struct origin {
    char text[288];
};
struct origin url_origin(const char *text);

/* For a URL that a path is appended to. */
weir_bytes url_without_final_slash(const char *text);

#endif
