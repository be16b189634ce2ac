/* How much a source has left for its consumer, and since when. */
#ifndef WEIR_PORT_BACKLOG_H
#define WEIR_PORT_BACKLOG_H

#include "port/done_marks.h"

#define BACKLOG_UNKNOWN (-1)

/* Where a segment of a log stands. */
struct segment_place {
    struct segment_range range;
    struct position done; /* all up to here is finished */
    int64_t read;         /* an `at` that is not before `done` */
    uint64_t unfinished;  /* between the two; the caller's own */
};

/* Moves `read` on over what done marks say is finished. The section may be NULL. */
void backlog_pass_marks(struct segment_place *place, const struct done_section *section);

/* It is about the whole consumer, and not this process's part. It takes no message, and may be
 * asked while nothing is fetched. A source answers what it can without scanning, and an estimate
 * will do. Whatever the outcome, the run goes on. */
struct backlog_query {
    struct job job;
    /* A log's segments. A partitioned log looks up those that are not listed. */
    struct segment_place *segments;
    size_t segment_count;

    /* Results. */
    int64_t messages;       /* a queue's, leased or not; a log's beyond `read`. Starts as unknown */
    int64_t oldest_sent_at; /* of those; of a log's beyond `done`. Milliseconds since 1970, or 0 */
};

/* The earlier of two times, of which 0 is unknown. */
static inline int64_t earliest_known(int64_t a, int64_t b)
{
    return a > 0 && (b <= 0 || a < b) ? a : MAX(b, 0);
}

/* The answer, and what is unfinished before each segment's `read`; or BACKLOG_UNKNOWN. */
int64_t backlog_total(const struct backlog_query *query);
/* Of the segment that is furthest behind. There must be one. */
const struct position *backlog_lowest_done(const struct backlog_query *query);

#define ARRIVAL_SAMPLES 64

/* Dates the messages of a log that keeps no times, by when its end was seen to pass them. Places
 * are in any measure that grows along the log. A zeroed one is empty. */
struct arrivals {
    struct arrival {
        int64_t end;
        int64_t seen_at; /* 0 for what was there at the first look */
    } samples[ARRIVAL_SAMPLES];
    size_t count;
    int64_t gap; /* between samples, which grows so that they span any backlog */
};

/* Notes the log's end, and says when the first message after `done` was first seen: 0 if there is
 * none, or it was there from the start. Times are in milliseconds since 1970. */
int64_t arrivals_note(struct arrivals *arrivals, int64_t done, int64_t end, int64_t now);

#endif
