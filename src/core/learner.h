/* The learned rate: finds the pace that a receiver allows from its refusals. A zeroed learner is
 * dormant and allows everything, until a first refusal and again once the limit has lifted. */
#ifndef WEIR_CORE_LEARNER_H
#define WEIR_CORE_LEARNER_H

#include "base/macros.h"

struct learner {
    double rate;
    weir_time due, cut_at;
};

/* Whether a delivery may start. A refusal lowers *retry_at. */
bool learner_allows(struct learner *learner, weir_time now, weir_time *retry_at);
void learner_started(struct learner *learner, weir_time now, uint32_t messages);
/* The receiver took them on, whatever its verdict. */
void learner_accepted(struct learner *learner, weir_time now, uint32_t messages);
/* The receiver is throttling. One that is down says nothing of its rate. */
void learner_refused(struct learner *learner, weir_time now, weir_time started_at);
/* Messages a second; negative while dormant. */
double learner_rate(const struct learner *learner);

#endif
