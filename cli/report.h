/* The bodies of /status and /metrics. One thread at a time. Each is false without memory. */
#ifndef WEIR_CLI_REPORT_H
#define WEIR_CLI_REPORT_H

#include <stdio.h>

#include "letters.h"
#include "meter.h"

struct report {
    const struct consumer_set *consumers;
    struct letters *letters;
    json_object *descriptions; /* of each consumer, from weir_consumer_describe */
    weir_time described_at;
    struct meter *meters; /* of each consumer, read at each request */
    double started;       /* seconds since 1970, which tell this run from the next */
};

/* Once every consumer is open. The report must be closed whatever this returns. */
weir_status report_open(struct report *report, const struct consumer_set *consumers,
                        weir_error *error);
/* Takes a zeroed report. */
void report_close(struct report *report);

bool report_status(struct report *report, FILE *out);
bool report_metrics(const struct report *report, FILE *out);

#endif
