/* One consumer's chain of gates: the user's, and then those of its mode. Each permit that it grants
 * must be released exactly once. */
#ifndef WEIR_CORE_FETCHER_ADMISSION_H
#define WEIR_CORE_FETCHER_ADMISSION_H

#include "core/run/run.h"
#include "flow/gate.h"

struct admission_config {
    const struct gate *gates; /* the user's */
    size_t gate_count;
    void (*lock)(void); /* these two bracket each use of the chain, and may be NULL */
    void (*unlock)(void);
    weir_mode mode;
    bool only_limit; /* of the mode's gates, only the one that counts permits */
    weir_duration max_wait;
};

/* It must not move once it is set up. */
struct admission {
    struct admission_config config;
    struct chain chain;
    struct mode_gates mode;
    weir_time asleep_until;
};

/* False without memory. */
bool admission_init(struct admission *admission, struct admission_config config);
void admission_free(struct admission *admission);

/* Sets how many permits may be out, and how many make a full fetch. Returns how many are free. */
uint32_t admission_resize(struct admission *admission, uint32_t limit, uint32_t fetch_size);
/* After granting none, it asks the gates again only when they said, or once it is woken. */
uint32_t admission_request(struct admission *admission, struct run *run, uint32_t amount);
/* The id of the user's gate that refused the last request. NULL if none did. */
const char *admission_refused_by(const struct admission *admission);
void admission_fetched(struct admission *admission, uint32_t count);
void admission_release(struct admission *admission, uint32_t amount, weir_release_reason reason);
void admission_wake(struct admission *admission);

static inline uint32_t admission_permits_out(const struct admission *admission)
{
    return admission->mode.concurrency.taken;
}

#endif
