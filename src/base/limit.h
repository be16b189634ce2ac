/* Limits as people write them: "50/s burst 10", "5MiB/s", "read=100/s, write=5/s", "unlimited". */
#ifndef WEIR_BASE_LIMIT_H
#define WEIR_BASE_LIMIT_H

#include "base/bytes.h"

#define LIMIT_MAX_TAGS 64
#define LIMIT_MAX_TAG_SIZE 100
#define RATE_MAX 0x4000000000000000 /* for a count, a period and a burst */

/* `count` credits each `period`, kept as a fraction so that nothing is rounded. */
struct rate {
    uint64_t count;       /* 0 pauses */
    weir_duration period; /* 0 for no limit */
    double burst;         /* at least 1; or 0 for the default, one credit plus 20 ms' worth */
};

static inline bool rate_is_unlimited(struct rate rate)
{
    return rate.period == 0;
}

struct limit_facts {
    bool tagged;
    bool bytes;     /* a count has a size's unit */
    bool unlimited; /* no part of it limits */
};

/* A limit without tags has one part, whose tag has NULL data. */
struct limit {
    struct limit_facts facts;
    size_t count;
    struct limit_part {
        weir_bytes tag; /* points into the text */
        struct rate rate;
    } parts[LIMIT_MAX_TAGS];
};

/* An error quotes the text and shows a right one. */
weir_status limit_parse(const char *text, struct limit *limit, weir_error *error);
/* `facts` may be NULL. */
weir_status limit_check(const char *text, struct limit_facts *facts, weir_error *error);

#endif
