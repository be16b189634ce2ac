/* How a run is going, and how it went, in a line. */
#ifndef WEIR_CLI_PROGRESS_H
#define WEIR_CLI_PROGRESS_H

#include "consumer_set.h"

#define METER_SAMPLES 21

/* The last few seconds of a consumer. A zeroed meter is empty. */
struct meter {
    weir_stats samples[METER_SAMPLES];
    size_t taken;
};

void meter_sample(struct meter *meter, const struct consumer *consumer);

/* Appends counts, the recent rate and what holds it back. If the input has a known end, also the
 * time left and a bar of that many cells. The meter must have a sample. */
void meter_describe(const struct meter *meter, size_t cells, bool ended, struct line *line);

/* At the end of a run: says what it leaves waiting in the store, if anything. */
void log_waiting(const struct consumer *consumer);
void log_summary(const struct consumer *consumer);

#endif
