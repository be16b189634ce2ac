#include "flow/blame.h"

#define STRIKES_TO_BLAME 3
/* Successes count as between two refusals if there are this many for each other that is refused. */
#define SUCCESSES_PER_REFUSAL 4

bool is_blamed(const struct blame *blame)
{
    return blame->strikes >= STRIKES_TO_BLAME;
}

bool blame_refusal(struct blame *blame, struct tally *tally, uint32_t proof)
{
    if (is_blamed(blame)) {
        return true;
    }
    uint32_t successes = tally->successes - blame->seen.successes;
    uint32_t refusals = tally->refusals - blame->seen.refusals;
    if (blame->strikes == 0) {
        blame->strikes = 1;
        tally->refusals++;
    } else if (successes > (uint64_t)SUCCESSES_PER_REFUSAL * refusals) {
        blame->strikes = successes >= proof ? STRIKES_TO_BLAME : blame->strikes + 1;
    }
    blame->seen = *tally;
    return is_blamed(blame);
}
