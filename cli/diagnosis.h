/* What holds a consumer back and what mends that, in words. The page, the progress line and the
 * summary all show this. */
#ifndef WEIR_CLI_DIAGNOSIS_H
#define WEIR_CLI_DIAGNOSIS_H

#include "consumer_set.h"
#include "meter.h"
#include "record.h"

enum level {
    LEVEL_OK,      /* it keeps to what it was told */
    LEVEL_WARNING, /* someone should look */
    LEVEL_ERROR    /* nothing gets through */
};

struct finding {
    const char *cause; /* as docs/operations.md lists them */
    const char *blame; /* what it is held back by, as "rate"; NULL if this holds nothing back */
    enum level level;
    struct line text;
    struct line command; /* may be empty */
};

/* What is known of a consumer at one moment. */
struct facts {
    const struct consumer *consumer;
    const struct meter *meter;
    json_object *description; /* from weir_consumer_describe; may be NULL */
    bool remote;              /* the reader is not in this run's folder */
};

/* The caller owns it. NULL without memory. */
json_object *diagnosis_describe(const struct consumer *consumer);

/* "starting", "running", "paused", "stopping", "finished", "stopped" or "failed". */
const char *diagnosis_state(const struct facts *facts);

/* What holds it back now. */
void diagnose_present(const struct facts *facts, struct finding *finding);
/* What held it back for most of the run, and for how many seconds. */
double diagnose_run(const struct facts *facts, struct finding *finding);

/* Calls `found` for each other thing that the user should know of, such as dead letters. `present`
 * is not said again. */
void diagnose_rest(const struct facts *facts, const struct finding *present,
                   void (*found)(const struct finding *finding, void *user), void *user);

#endif
