#include "core/learner.h"

#define FIRST_RATE 100.0
#define LOWEST_RATE 1.0
#define HIGHEST_RATE 10000.0

bool learner_allows(struct learner *learner, weir_time now, weir_time *retry_at)
{
    if (learner->rate > 0 && now < learner->due) {
        *retry_at = MIN(*retry_at, learner->due);
        return false;
    }
    return true;
}

void learner_started(struct learner *learner, weir_time now, uint32_t messages)
{
    if (learner->rate > 0) {
        learner->due = MAX(learner->due, now - WEIR_MILLIS(20)) +
                       (weir_duration)(messages * 1e9 / learner->rate);
    }
}

void learner_accepted(struct learner *learner, weir_time now, uint32_t messages)
{
    (void)now;
    if (learner->rate > 0) {
        learner->rate += 0.2 * messages;
        learner->rate = learner->rate > HIGHEST_RATE ? 0 : learner->rate;
    }
}

void learner_refused(struct learner *learner, weir_time now, weir_time started_at)
{
    if (started_at >= learner->cut_at) {
        learner->rate = learner->rate > 0 ? MAX(learner->rate * 0.8, LOWEST_RATE) : FIRST_RATE;
        learner->cut_at = now;
    }
}

double learner_rate(const struct learner *learner)
{
    return learner->rate > 0 ? learner->rate : -1;
}
