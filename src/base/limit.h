/* Limits as people write them: "50/s burst 10", "5MiB/s", "100/10s quota", "unlimited",
 * "500/min and 200000/min cost /tokens", "read=100/s and 1000/min, write=5/s". */
#ifndef WEIR_BASE_LIMIT_H
#define WEIR_BASE_LIMIT_H

#include <stdatomic.h>

#include "base/cost.h"

#define LIMIT_MAX_TAGS 64
#define LIMIT_MAX_TAG_SIZE 100
#define LIMIT_MAX_JOINED 8          /* by "and" */
#define RATE_MAX 0x4000000000000000 /* for a count, a period and a burst */

/* `count` credits each `period`, kept as a fraction so that nothing is rounded. */
struct rate {
    uint64_t count;       /* 0 pauses */
    weir_duration period; /* 0 for no limit */
    double burst;         /* at least 1; or 0 for the default, one credit plus 20 ms' worth */
    bool quota;           /* at most `count` in any span of `period`, with no other pacing */
};

static inline bool rate_is_unlimited(struct rate rate)
{
    return rate.period == 0;
}

struct limit {
    struct rate rate;
    struct cost cost; /* its own; or else one credit, or with `sized` the body's size */
    bool has_own_cost;
    bool sized;       /* its count has a size's unit */
    const char *text; /* as it was written, without its tag */
    /* Tells it from its tag's other limits, in any order and whatever its count, so that its use
     * can be kept through a change and in a store. It is empty for a tag's first plain rate, which
     * is the only one that release 1.0.0 has. */
    const char *name;
};

/* A delivery draws on all the limits of its tag. */
struct tag_limits {
    const char *tag; /* NULL if the text has no tags */
    size_t count;    /* at least 1 */
    struct limit *items;
};

/* All of one text. It never changes, and is freed with its last reference, on any thread. */
struct limit_set {
    atomic_size_t references;
    struct arena arena;
    const char *text;
    bool tagged;
    bool unlimited; /* none of them limits */
    bool has_quota;
    size_t tag_count;
    struct tag_limits tags[LIMIT_MAX_TAGS];
};

/* An error quotes the text and shows a right one. */
weir_status limit_set_parse(const char *text, struct limit_set **set, weir_error *error);
/* The same for a text that is to replace `like`. It must name the same tags, which it gets in the
 * order of `like`, or be "unlimited". `like` must outlive it. */
weir_status limit_set_parse_like(const char *text, const struct limit_set *like,
                                 struct limit_set **set, weir_error *error);
weir_status limit_check(const char *text, weir_error *error);

struct limit_set *limit_set_ref(struct limit_set *set);
/* Takes NULL. */
void limit_set_unref(struct limit_set *set);

/* The index of the limit with that name; `count` if there is none. */
size_t limit_find(const struct tag_limits *limits, const char *name);

/* Whether both are names of quotas, which differ at most in their periods. */
bool limit_quotas_count_alike(const char *name, const char *other);

/* What a message costs under the limit, given the option `cost`, or NULL if that is not set. */
static inline const struct cost *limit_cost(const struct limit *limit, const struct cost *option)
{
    return option && !limit->has_own_cost ? option : &limit->cost;
}

#endif
