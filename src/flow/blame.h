/* Tells a refusal that is one message's fault, or one key's, from the receiver's trouble. */
#ifndef WEIR_FLOW_BLAME_H
#define WEIR_FLOW_BLAME_H

#include "base/macros.h"

/* What has become of deliveries among which one is judged. The counts may wrap. */
struct tally {
    uint32_t successes;
    uint32_t refusals; /* first ones */
};

/* What the one that is judged remembers. A zeroed one has not been refused. */
struct blame {
    struct tally seen; /* at its last refusal */
    uint8_t strikes;
};

/* Counts a refusal, in the tally too, and says whether it is at fault. It is, and stays so, once it
 * has been refused three times with others' successes between, or again after `proof` of them. */
bool blame_refusal(struct blame *blame, struct tally *tally, uint32_t proof);
bool is_blamed(const struct blame *blame);

#endif
