/* The figures of weir_stats, with their names in JSON and as metrics. */
#ifndef WEIR_CLI_FIGURES_H
#define WEIR_CLI_FIGURES_H

#include <weir/stats.h>

#include "record.h"

struct figure {
    const char *name;
    size_t offset, size;
    bool total; /* only ever grows */
    const char *metric;
    const char *help;
};

extern const struct figure figures[]; /* ends with a NULL name */

uint64_t figure_value(const struct figure *figure, const weir_stats *stats);

/* The totals, and the seconds: `elapsed`, and `held_back` by cause. */
void figures_put_totals(json_object *record, const weir_stats *stats);

/* `backlog`, `oldest_age`, `waiting` and `saturation`. What is not known is null. */
void figures_put_backlog(json_object *record, const weir_stats *stats);

/* Where each bucket of a weir_latency but the last ends, in seconds. */
extern const double latency_bounds[WEIR_LATENCY_BUCKETS - 1];

#endif
