/* Which verdict each HTTP status earns. */
#ifndef WEIR_SINK_HTTP_STATUSES_H
#define WEIR_SINK_HTTP_STATUSES_H

#include "sink/http/settings.h"

#define FIRST_STATUS 200
#define LAST_STATUS 599

/* Lists such as "200-204,409". Any other status is a retry. NULL is an empty list. */
struct status_lists {
    const char *ack, *retry, *reject, *busy;
};

struct statuses {
    unsigned char verdicts[LAST_STATUS + 1]; /* 0 where no list names the status */
    bool chosen[LAST_STATUS + 1];            /* by the user */
};

/* Lays the user's lists over the envelope's. */
weir_status statuses_make(struct statuses *statuses, const struct status_lists *defaults,
                          const struct settings *settings, weir_error *error);

/* 0 if no list names it. */
static inline weir_verdict statuses_verdict(const struct statuses *statuses, int status)
{
    return (weir_verdict)(status >= 0 && status <= LAST_STATUS ? statuses->verdicts[status] : 0);
}

static inline bool statuses_is_chosen(const struct statuses *statuses, int status)
{
    return status >= 0 && status <= LAST_STATUS && statuses->chosen[status];
}

/* That wait, but at most an hour; negative if it is none. */
weir_duration retry_after_of(double seconds);
/* The wait that a Retry-After asks for, at most an hour; negative if it names none. A date is
 * measured from the reply's own `date`, so that the two clocks need not agree. Both may be NULL. */
weir_duration retry_after_parse(const char *retry_after, const char *date, int64_t wall_seconds);

#endif
