/* The figures that cost something to keep: the backlog, its age, the stored messages, and the
 * saturation. They are sampled, and only while somebody reads the statistics. */
#ifndef WEIR_CORE_BACKLOG_H
#define WEIR_CORE_BACKLOG_H

#include "base/macros.h"

struct engine;

/* A zeroed one is not watched. */
struct backlog_watch {
    weir_time until;
    weir_time measure_at, count_at; /* NEVER while the source or the store is being asked */
    int64_t empty_at;               /* when there was last no backlog; milliseconds since 1970 */
    bool finished;                  /* the input has ended, and all of it is done */

    /* For the saturation. */
    weir_time turned_at;
    weir_duration span; /* that its mean covers so far */
    bool saturated;     /* since the last turn */
};

/* Follows report_turn, while `until` is not 0. */
void backlog_turn(struct engine *engine);

#endif
