/* Where a process keeps its limits, and what that means for each of them. */
#ifndef WEIR_RATELIMIT_SHARING_H
#define WEIR_RATELIMIT_SHARING_H

#include "port/settings.h"
#include "ratelimit/remote.h"

/* A zeroed one keeps them in memory. */
struct limit_sharing {
    const char *store;
    const char *name;
    bool is_limit_store; /* or else it is the consumer's own, where only quotas are shared */
    bool follows;        /* this process never sets a limit for the others */
    enum limit_outage outage;
    struct logger logger;
};

/* The limit store, or with `own_store` the consumer's store if there is none. */
struct limit_sharing limit_sharing_of(const struct settings *settings, bool own_store);
/* False without memory. */
bool limit_sharing_copy(struct limit_sharing *copy, const struct limit_sharing *sharing,
                        struct arena *arena);

/* How a process keeps to one limit. */
struct limit_policy {
    bool stored; /* the store is told of its use */
    bool paid;   /* and must grant each credit first */
    enum { DIVIDE_NEVER, DIVIDE_IN_OUTAGE, DIVIDE_UNSHARED } divided; /* by `tasks`, and why */
};

struct limit_policy limit_policy_of(const struct limit_sharing *sharing, struct rate rate,
                                    bool store_is_down);
/* Whether any of these limits is stored. */
bool limit_sharing_is_needed(const struct limit_sharing *sharing, const struct limit_set *limits);
/* The probes that opening these limits calls for. */
unsigned limit_sharing_probes(const struct limit_sharing *sharing, const struct limit_set *limits);

/* How long an empty bucket takes to fill. A rate that takes only a moment is not kept in the
 * consumer's store: it begins empty instead. */
weir_duration rate_fill_time(struct rate rate);

enum remote_kind remote_kind_of(const struct limit_sharing *sharing, struct rate rate);

/* Each appends the name of a limit's bucket in the store. `tag` may be NULL. */
void bucket_of_tag(struct buffer *out, const char *tag, const char *limit, enum remote_kind kind);
/* The store knows a key by its SHA-256. */
void bucket_of_key(struct buffer *out, weir_bytes key, const char *limit, enum remote_kind kind);

#endif
