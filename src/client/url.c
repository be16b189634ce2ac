#include "client/url.h"

#include <arpa/inet.h>
#include <curl/curl.h>

#include "base/error.h"

static CURLUcode copy_parts(struct url *url, struct arena *arena, CURLU *parsed)
{
    const struct {
        const char **copy;
        CURLUPart name;
        unsigned flags;
    } parts[] = {
        {&url->scheme, CURLUPART_SCHEME, 0},
        {&url->user, CURLUPART_USER, CURLU_URLDECODE},
        {&url->password, CURLUPART_PASSWORD, CURLU_URLDECODE},
        {&url->host, CURLUPART_HOST, 0},
        {&url->port, CURLUPART_PORT, CURLU_NO_DEFAULT_PORT},
        {&url->path, CURLUPART_PATH, 0},
        {&url->query, CURLUPART_QUERY, 0},
        {&url->fragment, CURLUPART_FRAGMENT, 0},
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char *part = NULL;
        CURLUcode code = curl_url_get(parsed, parts[i].name, &part, parts[i].flags);
        if (code == CURLUE_OUT_OF_MEMORY || code == CURLUE_URLDECODE) {
            return code;
        }
        if (code != CURLUE_OK) {
            continue; /* the URL has no such part */
        }
        *parts[i].copy = arena_copy(arena, bytes_of(part)).data;
        curl_free(part);
        if (!*parts[i].copy) {
            return CURLUE_OUT_OF_MEMORY;
        }
    }
    return url->scheme && url->host && url->path ? CURLUE_OK : CURLUE_NO_HOST;
}

static bool is_loopback(const char *host)
{
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1) {
        return ntohl(address.s_addr) >> 24 == 127;
    }
    weir_bytes name = bytes_of(host);
    return bytes_is_word(name, "localhost") || bytes_is(name, "[::1]");
}

static bool is_link_local(const char *host)
{
    struct in_addr address;
    return inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> 16 == 0xA9FE;
}

weir_status url_parse(struct url *url, struct arena *arena, const char *text, weir_error *error)
{
    *url = (struct url){0};
    CURLU *parsed = curl_url();
    if (!parsed) {
        return error_no_memory(error);
    }
    CURLUcode code = curl_url_set(parsed, CURLUPART_URL, text, CURLU_NON_SUPPORT_SCHEME);
    if (code == CURLUE_OK) {
        code = copy_parts(url, arena, parsed);
    }
    curl_url_cleanup(parsed);
    if (code == CURLUE_OUT_OF_MEMORY) {
        return error_no_memory(error);
    }
    if (code != CURLUE_OK) {
        return error_set(error, WEIR_INVALID, "%s", curl_url_strerror(code));
    }
    url->authority = url->host;
    if (url->port) {
        url->authority = arena_format(arena, "%s:%s", url->host, url->port).data;
    }
    if (url->authority) {
        url->origin = arena_format(arena, "%s://%s", url->scheme, url->authority).data;
    }
    if (url->origin) {
        url->text = arena_format(arena, "%s%s", url->origin, url->path).data;
    }
    url->secure = strcmp(url->scheme, "https") == 0;
    url->link_local = is_link_local(url->host);
    url->loopback = is_loopback(url->host);
    return url->text ? WEIR_OK : error_no_memory(error);
}

weir_status url_parse_http(struct url *url, struct arena *arena, const char *text,
                           weir_error *error)
{
    if (!after_prefix(text, "http://") && !after_prefix(text, "https://")) {
        return error_set(error, WEIR_INVALID, "the URL must start with http:// or https://");
    }
    weir_status status = url_parse(url, arena, text, error);
    if (status == WEIR_INVALID && error) {
        error_format(error, status, "not a URL such as http://localhost:8080/jobs: %s",
                     error->message);
    }
    return status;
}

struct origin url_origin(const char *text)
{
    bool secure = after_prefix(text, "https:");
    const char *host = strchr(text, '/');
    host += strspn(host, "/");
    size_t size = strcspn(host, "/?#");
    const char *user_end = memrchr(host, '@', size);
    if (user_end) {
        size -= (size_t)(user_end + 1 - host);
        host = user_end + 1;
    }
    const char *port = memrchr(host, ':', size);
    if (port &&
        bytes_is((weir_bytes){port, (size_t)(host + size - port)}, secure ? ":443" : ":80")) {
        size = (size_t)(port - host);
    }
    struct origin origin;
    char *out = stpcpy(origin.text, secure ? "https://" : "http://");
    for (size_t i = 0; i < size && out < origin.text + sizeof origin.text - 1; i++) {
        *out++ = (char)(host[i] >= 'A' && host[i] <= 'Z' ? host[i] - 'A' + 'a' : host[i]);
    }
    *out = '\0';
    return origin;
}

weir_bytes url_without_final_slash(const char *text)
{
    weir_bytes url = bytes_of(text);
    if (url.size > 0 && url.data[url.size - 1] == '/') {
        url.size--;
    }
    return url;
}
