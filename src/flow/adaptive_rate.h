/* The search for a receiver's rate, as a part of flow/learned_limits.h. A zeroed one is dormant and
 * allows everything, until a first refusal and again once the limit has lifted.
 *
 * At a refusal the receiver has no credit left. So what it let in between two refusals, a round,
 * measures its rate: the edge. The pace restarts just under the edge, creeps up to the pace that
 * was refused, and past that climbs ever faster, in case the limit has risen. */
#ifndef WEIR_FLOW_ADAPTIVE_RATE_H
#define WEIR_FLOW_ADAPTIVE_RATE_H

#include "base/macros.h"

/* Calls, and how many of them were refused. */
struct refusal_count {
    double calls, refusals;
};

struct adaptive_rate {
    double rate; /* calls a second; 0 while dormant */
    weir_time due;
    double noise;   /* the share of calls that are refused at any pace; its owner keeps it */
    uint32_t burst; /* calls that need not wait for each other */

    /* This round. */
    weir_time began;
    weir_time resumed; /* the start of the first call that passed */
    weir_time refused_at;
    double passed; /* started, and not refused */
    uint32_t refusals;
    bool was_refused; /* since the last start */
    double edge;
    double borne;    /* what the receiver let in over the last round and the pause after it */
    double rise;     /* of the rate's logarithm, over the recovery */
    double recovery; /* seconds to get back to the pace that was refused; 0 to climb at once */
    double driven;   /* seconds' worth of calls accepted */

    struct finished_round {
        double passed;       /* 0 if this round does not follow from a measure */
        double closed, open; /* seconds before the first of those, and from then on */
        double by_chance;    /* the calls that were refused and taken for noise */
        double edge, rate;
    } last;

    double window; /* seconds: the longest that it has been closed twice running; fades */

    /* The rounds in a row that were refused under their edge. */
    struct {
        uint32_t rounds;
        double first_edge;
        struct refusal_count count;
    } descent;

    /* Starts in this second and the one before, and how much of this one they took up. */
    weir_time second_ends;
    double this_second, last_second, used;
};

/* Whether a call may start. If not, it lowers *retry_at. */
bool adaptive_rate_allows(const struct adaptive_rate *self, weir_time now, weir_time *retry_at);
void adaptive_rate_started(struct adaptive_rate *self, weir_time now, uint32_t calls);
/* Not while it is dormant. */
void adaptive_rate_accepted(struct adaptive_rate *self);
/* Counts a refusal, whatever its cause. */
void adaptive_rate_refused(struct adaptive_rate *self, weir_time started_at);

/* Takes that refusal for the rate's, and lowers the pace if it is news. `later` calls have started
 * since that one. If lowering has been in vain it undoes
 * that instead, and returns the count that shows it; otherwise a count of nothing. */
struct refusal_count adaptive_rate_lower(struct adaptive_rate *self, weir_time now,
                                         weir_time started_at, uint64_t later);

/* Paces at that rate, and creeps up from there. */
void adaptive_rate_begin(struct adaptive_rate *self, weir_time now, double rate);
/* Climbs as fast as it can from the pace that it has, if any. */
void adaptive_rate_climb(struct adaptive_rate *self, weir_time now);
/* Lets the next calls start together. */
void adaptive_rate_let_burst(struct adaptive_rate *self, uint32_t calls);
/* The time until now says nothing of the rate. */
void adaptive_rate_skip(struct adaptive_rate *self, weir_time now);
void adaptive_rate_stop(struct adaptive_rate *self);

static inline bool adaptive_rate_is_near_edge(const struct adaptive_rate *self)
{
    return self->rate > 0 && self->driven < 2.5 * self->recovery;
}

/* The pace is lower than what the receiver has just let in. */
static inline bool adaptive_rate_is_under_edge(const struct adaptive_rate *self)
{
    return self->rate > 0 && self->rate < self->borne;
}

#endif
