/* A config, checked as a whole and with every default decided. Its only I/O is to read `body-file`.
 */
#ifndef WEIR_RUNTIME_PLAN_H
#define WEIR_RUNTIME_PLAN_H

#include <weir/config.h>

#include "port/sink.h"

enum purpose {
    PURPOSE_CONSUME,
    PURPOSE_STREAM,
    PURPOSE_RETRY,     /* of dead letters */
    PURPOSE_ADMINISTER /* needs no sink, and uses the store that a run with one would */
};

/* It must not move once it is made. */
struct plan {
    enum purpose purpose;
    bool preview;        /* it only shows the messages, and stores nothing */
    weir_config *config; /* a copy, into which the settings point */
    struct arena arena;
    struct settings settings;
    struct limit_set *rate, *key_rate;
    const char *result_cost_option;   /* that reads a cost from the result; or NULL */
    const struct source_kind *source; /* NULL to administer a consumer by its store and name */
    struct source_traits source_traits;
    const struct sink_kind *sink; /* NULL for a stream, and to administer without one */
    struct sink_traits sink_traits;
};

/* The plan must be freed whatever this returns. */
weir_status plan_make(struct plan *plan, const weir_config *config, enum purpose purpose,
                      weir_error *error);

/* The part of plan_make that checks the options against each other. */
weir_status plan_check(struct plan *plan, weir_error *error);

/* Whether no message can have a limit key. */
bool plan_is_keyless(const struct plan *plan);

/* Decides what had to wait for the open source: `order`. */
void plan_complete(struct plan *plan, const struct source_traits *opened);

void plan_free(struct plan *plan);

/* plan_limits.c */

/* The first step of plan_make. */
weir_status plan_read_limits(struct plan *plan, weir_error *error);
/* Whether a run can change to the limits of another plan. */
weir_status plan_check_new_limits(const struct plan *running, const struct plan *wanted,
                                  weir_error *error);

#endif
