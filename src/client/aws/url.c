#include "client/aws/url.h"

#include <curl/curl.h>

enum { SCHEME, HOST, PORT, PATH, PARTS };

static weir_status assemble(struct aws_url *url, struct arena *arena, char *const *parts)
{
    url->secure = strcmp(parts[SCHEME], "https") == 0;
    if (!url->secure && strcmp(parts[SCHEME], "http") != 0) {
        return WEIR_INVALID;
    }
    const char *port = parts[PORT] ? parts[PORT] : "";
    url->origin =
        arena_format(arena, "%s://%s%s%s", parts[SCHEME], parts[HOST], *port ? ":" : "", port).data;
    url->host = arena_copy(arena, bytes_of(parts[HOST])).data;
    url->text = url->origin ? arena_format(arena, "%s%s", url->origin, parts[PATH]).data : NULL;
    if (!url->host || !url->text) {
        return WEIR_NO_MEMORY;
    }
    url->authority = url->origin + strlen(parts[SCHEME]) + strlen("://");
    url->path = url->text + strlen(url->origin);
    return WEIR_OK;
}

weir_status aws_url_parse(struct aws_url *url, struct arena *arena, const char *text)
{
    static const CURLUPart names[PARTS] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT,
                                           CURLUPART_PATH};
    char *parts[PARTS] = {0};
    CURLU *parsed = curl_url();
    CURLUcode code = parsed ? curl_url_set(parsed, CURLUPART_URL, text, 0) : CURLUE_OUT_OF_MEMORY;
    for (size_t i = 0; i < PARTS && code == CURLUE_OK; i++) {
        code = curl_url_get(parsed, names[i], &parts[i], CURLU_NO_DEFAULT_PORT);
        code = code == CURLUE_NO_PORT ? CURLUE_OK : code;
    }
    weir_status status = code == CURLUE_OUT_OF_MEMORY ? WEIR_NO_MEMORY : WEIR_INVALID;
    if (code == CURLUE_OK) {
        status = assemble(url, arena, parts);
    }
    for (size_t i = 0; i < PARTS; i++) {
        curl_free(parts[i]);
    }
    curl_url_cleanup(parsed);
    return status;
}
