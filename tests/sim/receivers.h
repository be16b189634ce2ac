/* Receivers as people meet them, on the test's clock. Any field may be changed between calls. */
#ifndef WEIR_TESTS_SIM_RECEIVERS_H
#define WEIR_TESTS_SIM_RECEIVERS_H

#include "world.h"

#define MODEL_MAX_WORKERS 512
#define MODEL_MAX_WINDOW 4096 /* calls */
#define MODEL_MEAN_TOKENS 500 /* a call uses from a fifth of that to nearly twice it */

enum throttle {
    NO_THROTTLE,
    TOKEN_BUCKET,
    FIXED_WINDOW,
    FIRST_CALL_WINDOW, /* a fixed one that begins with a call, rather than by the clock */
    SLIDING_WINDOW
};

enum latencies {
    STEADY,      /* within 10% */
    EXPONENTIAL, /* around the same mean */
    LONG_TAIL    /* one in twenty takes 50 times as long as the rest, with the same mean */
};

enum headers {
    NO_HEADERS,
    WITH_POLICY, /* a reset in whole seconds, and the window's length */
    RESET_ONLY,  /* in whole seconds */
    AS_BUCKET    /* says that it is one, and how many milliseconds it takes to be full */
};

struct model {
    enum throttle throttle;
    double rate, burst;   /* a window has no burst */
    weir_duration window; /* 0 for a second */
    double token_rate;    /* a bucket of tokens beside that, which holds ten seconds' worth */
    enum headers headers;
    bool retry_after; /* in whole seconds, as HTTP has it */
    bool says_down;   /* refuses with 503 */
    double noise;     /* the share of calls that are refused for no reason */
    size_t workers;   /* 0 for as many as it takes */
    bool sheds;       /* refuses a call, instead of queueing it, when every worker is busy */
    weir_duration latency;
    enum latencies latencies;
    weir_duration way_back; /* of every reply */
    uint64_t random;

    /* What it has seen. The test zeroes these to begin a measure. */
    struct model_tally {
        double accepted, refused;
        double by_chance; /* of those refused */
        double tokens;
        double waited; /* seconds, by those accepted */
    } tally;

    double used, tokens_used;
    weir_time used_at, window_ends;
    weir_time calls[MODEL_MAX_WINDOW]; /* a ring, of which the last `used` are in the window */
    size_t call_count;
    weir_time free_at[MODEL_MAX_WORKERS];
    struct announcement announcement;
};

/* A call arrives. Its message decides how many tokens it uses. */
struct reply model_call(struct model *model, weir_time now, int message);

/* A world with that many messages, and one process that sends them to the model. */
struct world *model_world(struct model *model, int messages, const char *options);

struct span {
    double rate;    /* accepted a second */
    double refused; /* the share of calls, leaving out those refused by chance */
    double latency; /* times the unloaded */
    double tokens;  /* a second */
};

/* Lets time pass in such a world. */
struct span run_for(struct world *world, int seconds);

#define assert_between(value, low, high) check_between(value, low, high, #value, __LINE__)
void check_between(double value, double low, double high, const char *what, int line);

#endif
