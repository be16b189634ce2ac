/* Receivers as people meet them, on the test's clock. Any field may be changed between calls. */
#ifndef WEIR_TESTS_SIM_RECEIVERS_H
#define WEIR_TESTS_SIM_RECEIVERS_H

#include "base/macros.h"

#define MODEL_MAX_WORKERS 512

enum throttle { NO_THROTTLE, TOKEN_BUCKET, FIXED_WINDOW };

enum latencies {
    STEADY,      /* within 10% */
    EXPONENTIAL, /* around the same mean */
    LONG_TAIL    /* one in twenty takes 50 times as long as the rest, with the same mean */
};

struct model {
    enum throttle throttle;
    double rate, burst; /* a window is a second, and has no burst */
    bool retry_after;   /* in whole seconds, as HTTP has it */
    double noise;       /* the share of calls that are refused for no reason */
    size_t workers;     /* 0 for as many as it takes */
    bool sheds;         /* refuses a call, instead of queueing it, when every worker is busy */
    weir_duration latency;
    enum latencies latencies;
    uint64_t random;

    /* What it has seen. The test zeroes these to begin a measure. */
    struct tally {
        double accepted, refused;
        double waited; /* seconds, by those accepted */
    } tally;

    double used;
    weir_time used_at;
    weir_time free_at[MODEL_MAX_WORKERS];
};

struct model_reply {
    weir_time at;
    bool busy;
    weir_duration retry_after; /* 0 for none */
};

struct model_reply model_call(struct model *model, weir_time now);

#endif
