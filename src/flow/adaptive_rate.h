/* The learned rate: finds the pace that a receiver allows from its refusals. A zeroed one is
 * dormant and allows everything, until a first refusal and again once the limit has lifted.
 *
 * At a refusal the receiver has no credit left. So what it let in between two refusals, a round,
 * measures its rate: the edge. The pace restarts just under the edge, creeps up to it, and past it
 * climbs ever faster, in case the limit has risen. */
#ifndef WEIR_FLOW_ADAPTIVE_RATE_H
#define WEIR_FLOW_ADAPTIVE_RATE_H

#include "base/macros.h"

struct adaptive_rate {
    double rate; /* 0 while dormant */
    weir_time due;
    double noise; /* the share of calls that are refused at any pace */

    /* This round. */
    weir_time began, resumed;
    double passed; /* started, and not refused */
    double edge;
    double recovery; /* seconds at this pace to get back to the edge; 0 to climb at once */
    double driven;   /* seconds' worth of messages accepted */
    uint32_t refusals;
    uint32_t probes; /* those of them that came before anything passed */

    /* The rounds since the pace last got well past the best throughput among them. */
    struct adaptive_rate_streak {
        uint32_t rounds;
        double passed, refusals, seconds, best;
    } streak;

    /* Starts in this second and the one before, and how much of this one they took up. */
    weir_time second_ends;
    double this_second, last_second, used;
};

/* Whether a delivery may start. A refusal lowers *retry_at. */
bool adaptive_rate_allows(struct adaptive_rate *self, weir_time now, weir_time *retry_at);
void adaptive_rate_started(struct adaptive_rate *self, weir_time now, uint32_t messages);
/* The receiver took them on, whatever its verdict. */
void adaptive_rate_accepted(struct adaptive_rate *self, uint32_t messages);
/* The receiver throttled one message. One that is down says nothing of its rate. */
void adaptive_rate_refused(struct adaptive_rate *self, weir_time now, weir_time started_at);
/* Messages a second; negative while dormant. */
double adaptive_rate_limit(const struct adaptive_rate *self);

#endif
