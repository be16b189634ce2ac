/* Notices when a run's first answers are all the same 4xx. The options are then the likely fault,
 * and every further message would fail alike. */
#ifndef WEIR_CORE_DISPATCHER_FIRST_ANSWERS_H
#define WEIR_CORE_DISPATCHER_FIRST_ANSWERS_H

#include "core/inflight/inflight.h"

/* A zeroed one has seen none. */
struct first_answers {
    long status;
    uint32_t count;
    bool decided;
};

/* For each retry or reject, until there has been a success. It may log a warning. */
void first_answers_note(struct first_answers *self, const struct logger *logger,
                        const struct entry *entry);

#endif
