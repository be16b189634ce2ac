/* For diagnosis.c: each cause that the library names, in words and with its command. */
#ifndef WEIR_CLI_CAUSES_H
#define WEIR_CLI_CAUSES_H

#include "diagnosis.h"
#include "remedy.h"

/* The facts, and the cause that is being put into words. */
struct context {
    const struct facts *facts;
    const weir_stats *stats;
    json_object *description;
    const char *detail;
    struct finding *finding;
    struct line *text;
};

static inline bool has_ended(const struct context *context)
{
    return context->facts->consumer->ended;
}

/* Begins the finding afresh. */
struct context context_of(const struct facts *facts, struct finding *finding, const char *cause,
                          enum level level);
/* Gives the finding that command. */
void offer(const struct context *context, struct remedy remedy);

/* `described` is a cause of weir_consumer_describe. */
void explain_cause(const struct facts *facts, json_object *described, struct finding *finding);
/* These two are worth knowing also while something else holds the run back. */
void explain_paused_keys(const struct context *context);
void explain_unhealthy(const struct context *context);

#endif
