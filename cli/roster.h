/* The consumers that a command acts on. */
#ifndef WEIR_CLI_ROSTER_H
#define WEIR_CLI_ROSTER_H

#include <pthread.h>
#include <stdatomic.h>
#include <weir/consumer.h>

#include "arguments.h"
#include "text.h"

struct member {
    weir_config *config;
    weir_limiter *limiter; /* shared with other members, in place of `rate`; or NULL */
    struct line name;      /* printable; a derived one is known once the consumer is open */
    const char *label;     /* for the log: the name, if there are several; else NULL */

    /* Options whose value in force is not the config's: those moved to the limiter, and those
     * reloaded. Only the main thread reads them. */
    struct revision {
        struct revision *next;
        const char *option;
        bool unset;
        char value[];
    } * revisions;

    /* While it runs. */
    weir_consumer *consumer;
    pthread_t thread;
    bool joined;
    atomic_bool ended; /* `result` is then filled in */
    weir_error result;
};

struct roster {
    struct member *members;
    size_t count;
    weir_config *overrides; /* the environment and the flags alone */
};

/* Reads the file, the environment and the flags. It must be freed whatever this returns. */
weir_status roster_load(struct roster *roster, const struct arguments *arguments,
                        weir_error *error);
void roster_free(struct roster *roster);

/* Checks each member's options, and that those who share a limit agree on it. */
weir_status roster_check(const struct roster *roster, weir_error *error);
/* Gives one limiter to the members that share a limit and have no limit store. */
weir_status roster_share_limits(struct roster *roster, weir_error *error);

/* The value in force; see weir_config_get. */
const char *member_value(const struct member *member, const char *option, size_t index);
/* A new value in force, which may be NULL. `option` is kept, not copied. NULL without memory. */
struct revision *revision_new(const char *option, const char *value);
/* Takes over the revision. */
void member_revise(struct member *member, struct revision *revision);

weir_stats member_stats(const struct member *member);
/* Makes the error say whose it is, if there are several. Returns its status. */
weir_status member_blame(const struct member *member, weir_error *error);

#endif
