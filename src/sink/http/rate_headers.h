/* Reads the rate-limit headers of a reply, in any of their families. */
#ifndef WEIR_SINK_HTTP_RATE_HEADERS_H
#define WEIR_SINK_HTTP_RATE_HEADERS_H

#include "base/announcement.h"
#include "base/log.h"
#include "client/http.h"

#define MAX_LIMITS_READ 16

/* One reply's. A zeroed one has none. */
struct rate_headers {
    const char *date;
    bool cached;
    size_t count;
    struct stated_limit {
        int family;
        uint64_t id;
        enum announced_unit unit;
        bool has_name, is_bucket, is_nonsense;
        /* Each is negative until it is stated. Times are in seconds. */
        double limit, remaining, reset, window;
        double reset_instant; /* since 1970 */
    } limits[MAX_LIMITS_READ];
};

/* Takes any header. The value must last until rate_headers_finish. */
void rate_headers_add(struct rate_headers *headers, const char *name, const char *value);
/* Gives the limits that make sense. `wall_millis` is this host's clock. */
void rate_headers_finish(const struct rate_headers *headers, int64_t wall_millis,
                         struct announcement *announcement);

struct rate_header_reader {
    bool obeys; /* `rate-headers` */
    const struct logger *logger;
    uint64_t replies;
    bool has_told;
};

/* Does both for a reply, inside its `done`. One that does not obey them only looks at a few
 * replies, to say once that they are there. */
void rate_headers_read(struct rate_header_reader *reader, struct http_call *call,
                       struct announcement *announcement);

#endif
