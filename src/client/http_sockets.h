/* Runs a libcurl multi handle on the loop. Private to the HTTP client. */
#ifndef WEIR_CLIENT_HTTP_SOCKETS_H
#define WEIR_CLIENT_HTTP_SOCKETS_H

#include <curl/curl.h>

#include "client/address.h"
#include "io/loop.h"

struct http_sockets;

/* Opens the connections of one easy handle. */
struct http_dialer {
    struct http_sockets *sockets;
    const struct address_guard *guard; /* may be NULL */
    bool allowed;                      /* some address was dialled */
    char refused[INET6_ADDRSTRLEN];    /* the last that was not, or empty */
};

/* Calls `progressed` whenever a transfer may have ended. NULL without memory. */
struct http_sockets *http_sockets_new(struct loop *loop, CURLM *multi,
                                      void (*progressed)(void *user), void *user);
/* Every easy handle of the multi handle needs this, once. */
void http_sockets_adopt(struct http_dialer *dialer, CURL *easy);
/* The errno if the last try to open a connection lacked memory or a descriptor; else 0. */
int http_sockets_shortage(const struct http_sockets *sockets);
/* After curl_multi_cleanup. Takes NULL. */
void http_sockets_free(struct http_sockets *sockets);

#endif
