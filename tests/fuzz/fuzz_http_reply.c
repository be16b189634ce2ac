/* Any text as a list of statuses, a Retry-After and a reply: the wait stays in its bounds, and the
 * excerpt never shows a secret. */
#include <stdlib.h>

#include "sink/http/excerpt.h"
#include "sink/http/statuses.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    weir_bytes bytes = {(const char *)data, size};
    const char *text = arena_copy(&arena, bytes).data;
    if (text) {
        struct http_settings own = {.headers = {&text, 1}, .ack_status = text};
        struct settings settings = {.sink = "http://me:hunter2@a.invalid/", .of_sink = &own};
        struct http_request request = {.url = settings.sink};
        http_add_header(&request, "X-Own", bytes);
        struct statuses statuses;
        statuses_make(&statuses, &(struct status_lists){0}, &settings, NULL);
        if (retry_after_parse(text, NULL, 0) > WEIR_SECONDS(3600) ||
            strstr(excerpt_of(bytes, &request, &settings).text, "hunter2")) {
            abort();
        }
        buffer_free(&request.headers);
    }
    arena_free(&arena);
    return 0;
}
