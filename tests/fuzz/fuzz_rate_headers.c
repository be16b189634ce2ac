/* Any text as the headers of replies, with an empty line after each: what is read keeps its bounds,
 * and never holds the next request back for longer than an announcement may. */
#include <math.h>
#include <stdlib.h>

#include "base/arena.h"
#include "flow/announced_limits.h"
#include "sink/http/rate_headers.h"

#define WALL_MILLIS 1767268800000

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_reply(weir_bytes *rest, struct announcement *announcement)
{
    struct arena arena = {0};
    struct rate_headers headers = {0};
    for (weir_bytes line = bytes_cut(rest, '\n'); line.size > 0; line = bytes_cut(rest, '\n')) {
        const char *name = arena_copy(&arena, bytes_cut(&line, ':')).data;
        const char *value = arena_copy(&arena, line).data;
        if (name && value) {
            rate_headers_add(&headers, name, value);
        }
    }
    rate_headers_finish(&headers, WALL_MILLIS, announcement);
    arena_free(&arena);
    for (uint32_t i = 0; i < announcement->count; i++) {
        const struct announced_limit *limit = &announcement->limits[i];
        if (!(limit->remaining >= 0 && limit->remaining <= MAX_ANNOUNCED_COUNT) ||
            (limit->limit != 0 && limit->limit < limit->remaining) || limit->window < 0 ||
            MAX(limit->reset, limit->window) > MAX_ANNOUNCED_PERIOD) {
            abort();
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct announced_limits limits = {0};
    struct announcement announcement;
    weir_time now = WEIR_SECONDS(1);
    for (weir_bytes rest = {(const char *)data, size}; rest.size > 0;) {
        read_reply(&rest, &announcement);
        struct ended_request request = {.number = announced_limits_started(&limits, now),
                                        .started_at = now,
                                        .load = 1,
                                        .accepted = rest.size % 4 > 0,
                                        .refused = rest.size % 4 == 0,
                                        .announcement = &announcement};
        now += WEIR_MILLIS(10);
        announced_limits_ended(&limits, now, request);
        weir_time due = announced_limits_due(&limits);
        if (due > now + MAX_ANNOUNCED_WAIT || isnan(announced_rate(&limits))) {
            abort();
        }
        now = MAX(now, due);
    }
    announced_limits_free(&limits);
    return 0;
}
