/* Checking a URL, and naming it without its secrets. */
#include <arpa/inet.h>
#include <curl/curl.h>
#include <stdio.h>

#include "base/error.h"
#include "client/http.h"

static bool is_loopback(const char *host)
{
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1) {
        return ntohl(address.s_addr) >> 24 == 127;
    }
    return bytes_is_word(bytes_of(host), "localhost") || strcmp(host, "[::1]") == 0;
}

weir_status http_origin_of(const char *url, struct http_origin *origin, weir_error *error)
{
    bool secure = after_prefix(url, "https://") != NULL;
    if (!secure && !after_prefix(url, "http://")) {
        return error_set(error, WEIR_INVALID, "the URL must start with http:// or https://");
    }
    CURLU *parts = curl_url();
    char *host = NULL;
    char *port = NULL;
    CURLUcode code = parts ? curl_url_set(parts, CURLUPART_URL, url, 0) : CURLUE_OUT_OF_MEMORY;
    if (code == CURLUE_OK) {
        code = curl_url_get(parts, CURLUPART_HOST, &host, 0);
    }
    if (code == CURLUE_OK) {
        curl_url_get(parts, CURLUPART_PORT, &port, 0);
        snprintf(origin->text, sizeof origin->text, "http%s://%s%s%s", secure ? "s" : "", host,
                 port ? ":" : "", port ? port : "");
        origin->loopback = is_loopback(host);
    }
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    if (code == CURLUE_OUT_OF_MEMORY) {
        return error_no_memory(error);
    }
    if (code != CURLUE_OK) {
        return error_set(error, WEIR_INVALID, "not a URL such as http://localhost:8080/jobs: %s",
                         curl_url_strerror(code));
    }
    return WEIR_OK;
}
