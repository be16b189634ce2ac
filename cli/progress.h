/* How a run is going, and how it went, in a line. */
#ifndef WEIR_CLI_PROGRESS_H
#define WEIR_CLI_PROGRESS_H

#include "consumer_set.h"
#include "meter.h"

/* A zeroed one has shown nothing. */
struct progress {
    struct meter meter;
    struct line command; /* the last that was logged */
};

/* Appends counts, the recent speed, what is left and what holds it back. If the input has a known
 * end, also a bar of that many cells. With a bar's room, it logs each command that would mend a
 * trouble, since the line is cut to fit. */
void progress_describe(struct progress *progress, const struct consumer *consumer, size_t cells,
                       struct line *line);

/* At the end of a run: says what it leaves in the store, if anything, and how it went. */
void log_summary(const struct consumer *consumer);

#endif
