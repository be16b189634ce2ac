/* How fast a consumer goes and how much it has left, from statistics that are read now and then. */
#ifndef WEIR_CLI_METER_H
#define WEIR_CLI_METER_H

#include <weir/stats.h>

#include "pace.h"
#include "text.h"

/* A zeroed meter is empty. */
struct meter {
    weir_stats stats; /* the last */
    struct pace acked, finished, used, backlog, input;
};

void meter_note(struct meter *meter, const weir_stats *stats);

/* Each figure is NAN if it is not known. */
struct outlook {
    double speed;  /* messages acknowledged in each `period` */
    double period; /* in seconds: that of the limit, or one that makes the speed easy to read */
    double limit;  /* in force, in the same measure */
    const char *limit_origin; /* "set", "learned" or "announced"; NULL without a limit */
    double done;              /* of an input that ends, from 0 to 1 */
    double time_left;         /* in seconds, until it ends or the backlog is gone */
    bool growing;             /* the backlog is */
};

struct outlook meter_outlook(const struct meter *meter);

/* "20/min", "4.9 MiB/s" or "198000 total_tokens/min": in the units of the limit that binds. False,
 * and nothing is added, while it is not known. */
bool meter_add_speed(const struct meter *meter, struct line *line);
/* The limit in force, in the same units. False if there is none. */
bool meter_add_limit(const struct meter *meter, struct line *line);

#endif
