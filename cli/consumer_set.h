/* The consumers that a command acts on. */
#ifndef WEIR_CLI_CONSUMER_SET_H
#define WEIR_CLI_CONSUMER_SET_H

#include <pthread.h>
#include <stdatomic.h>
#include <weir/consumer.h>

#include "arguments.h"
#include "text.h"

struct consumer {
    const struct consumer_set *set;
    weir_config *config;
    weir_limiter *limiter; /* shared with other consumers, in place of `rate`; or NULL */
    struct line name;      /* printable; a derived one is known once the consumer is open */
    const char *label;     /* for the log: the name, if there are several; else NULL */

    /* Options whose value in force is not the config's: those moved to the limiter, and those
     * reloaded. Only the main thread reads them. */
    struct override {
        struct override *next;
        const char *option;
        bool unset;
        char value[];
    } * overrides;

    /* While it runs. */
    weir_consumer *handle;
    pthread_t thread;
    bool joined;
    atomic_bool told_to_stop;
    atomic_bool ended; /* `result` is then filled in */
    weir_error result;
};

struct consumer_set {
    struct consumer *items;
    size_t count;
    const struct arguments *arguments;
    weir_config *given; /* the environment and the flags alone */
};

/* Reads the file, the environment and the flags. It must be freed whatever this returns. */
weir_status consumer_set_load(struct consumer_set *consumers, const struct arguments *arguments,
                              weir_error *error);
void consumer_set_free(struct consumer_set *consumers);

/* Checks each consumer's options, and that those who share a limit agree on it. */
weir_status consumer_set_check(const struct consumer_set *consumers, weir_error *error);
/* Gives one limiter to the consumers that share a limit and have no limit store. */
weir_status consumer_set_share_limits(struct consumer_set *consumers, weir_error *error);

/* The value in force; see weir_config_get. */
const char *consumer_value(const struct consumer *consumer, const char *option, size_t index);
/* A new value in force, which may be NULL. `option` is kept, not copied. NULL without memory. */
struct override *override_new(const char *option, const char *value);
/* Takes over the override. */
void consumer_override(struct consumer *consumer, struct override *override);

weir_stats consumer_stats(const struct consumer *consumer);
/* Makes the error say whose it is, if there are several. Returns its status. */
weir_status consumer_blame(const struct consumer *consumer, weir_error *error);

#endif
