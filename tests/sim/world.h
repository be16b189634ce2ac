/* The simulator: real engines, a clock that the test controls, and models of all else.
 *
 * A test describes a world, publishes items, starts processes and lets time pass. The models
 * check the promises at every step, so a test asserts only what is particular to it. Every call to
 * a service takes effect on arrival and is answered later, and a process may die between the two.
 */
#ifndef WEIR_TESTS_SIM_WORLD_H
#define WEIR_TESTS_SIM_WORLD_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <weir/weir.h>

#include "base/heap.h"
#include "core/engine.h"

#define MAX_PROCESSES 4
#define MAX_ROWS 32
#define MAX_KEYS 2048
#define MAX_GROUPS 4096
#define EPOCH WEIR_SECONDS(1000)
#define NO_KEY (-1)

/* One message of the world, and all that has happened to it. */
struct item {
    int index, key;
    int previous; /* of its key, or -1 */
    const char *body;
    const char *host; /* if the sink's varies */
    const char *defect;
    weir_time published;

    unsigned starts, successes, receives, results;
    weir_time first_start, finished;
    bool dead, seen, replayed;

    struct holding {
        unsigned life;
        bool held;
    } holdings[MAX_PROCESSES]; /* of a segmented queue */
    bool deleted, nacked;
    bool redriven; /* to the broker's dead-letter queue */
    weir_time received, hidden_until;

    /* In the store. */
    bool waiting, ordered, running_copy;
    int64_t number;
    weir_time due, failing_since, leased_until;
    uint32_t failures, leases;
    uint64_t group;

    weir_time last_start;
    weir_time batch_start; /* of the delivery that it was last in */
    weir_time reported; /* when the engine could hear of its success; NEVER while its batch runs */
    uint32_t attempt;   /* of that start */
    bool may_repeat;    /* it was in two places, or something went wrong as it finished */
};

/* What the receiver does with a message. */
struct reply {
    weir_verdict verdict;
    weir_duration takes;
    weir_duration delay; /* 0 for none */
    bool down, denied, disconnected, stale;
    unsigned cost;                           /* that its result states at /cost; 0 for no result */
    const struct announcement *announcement; /* may be NULL */
};

struct process {
    struct world *world;
    struct engine *engine; /* NULL unless it is alive */
    unsigned life;         /* counts up with each start */
    weir_time next_turn, frozen_until;
    weir_error result; /* of its last run that ended by itself */
    weir_time ended;
    weir_stats stats;

    weir_config *config;
    struct settings settings;
    struct source source, waiting;
    struct sink sink;
    struct store store;
    struct result_output result_output;
    weir_limiter *limiter;
    struct rate_limit *rate_limit;
    struct key_rate_limit *key_rate_limit;

    /* Its gate of the user's, which also keeps the books of the permits. */
    struct gate gate;
    uint32_t gate_limit, permits;

    unsigned running, max_running;
    unsigned errors_told; /* to a stream's reader */
    struct list polls;    /* of the broker, waiting for a message */
    bool sweeping;
    unsigned open_fetches, max_open_fetches;
    uint32_t asking; /* in them */
    uint32_t window;
    struct segment_range ranges[MAX_ROWS]; /* that it reads of a segmented queue */
    size_t range_count;
    weir_time key_hidden_until[MAX_KEYS];
    weir_time last_heartbeat, claiming_until;
    uint32_t news;    /* a bit for each partition that has got items since its last fetch */
    uint32_t fetched; /* and for each that has been fetched from since it was assigned */
    struct assigned assigned[MAX_ROWS];
    struct arena assigned_marks;
    uint64_t carried_out;
};

struct row {
    struct segment_range range;
    int64_t position, mirrored, epoch;
    bool claimed; /* last, rather than split or merged */
    struct buffer marks;
    struct process *owner;
    unsigned owner_life;
    weir_time expires;
    bool wanted;
};

enum saving { SAVE_NOTHING, SAVE_IN_STORE, SAVE_TO_OUTPUT };

struct world {
    /* The test sets these before it starts a process. Zero gives a plain default. */
    enum source_shape shape;
    bool ends; /* the log has an end */
    bool fifo; /* the queue keeps each key's order */
    bool confirm_lease;
    bool holds;     /* the queue has no leases that lapse, as RabbitMQ has none */
    bool rejects;   /* and `dead-letter broker` is set */
    bool segmented; /* and processes share it by their claims, as they do an outbox */
    weir_duration visibility;
    uint32_t segments;
    uint32_t max_receives; /* then the broker redrives a message */
    bool has_store;
    bool old_store;           /* it has no tables for done marks and waiting messages */
    const char *limits_store; /* a real one, which stands for its own in keeping limits */
    bool retries_letters;     /* its processes only follow their fleet's limits */
    bool wakes_loops;         /* the test takes the calls of loop_wake */
    bool stream;
    enum saving results;
    size_t result_size;
    int bad_results; /* the store refuses the result of each item whose number this divides */
    bool shares_gates;
    struct sink_traits sink;
    bool one_verdict; /* a batch succeeds or fails as a whole, though it is no transaction */
    bool names_failed_message;
    weir_duration latency;  /* of a call, each way */
    weir_duration download; /* what a fetch's reply takes on top of that */
    bool jitter;            /* calls take up to five times that, and so overtake each other */
    weir_duration transit;  /* a delivery takes up to this long to reach the receiver */
    weir_duration connects; /* so long before a delivery leaves, while `cold` counts down */
    unsigned cold;
    unsigned faults; /* of a hundred calls, how many fail */
    struct reply (*receive)(struct world *world, struct item *item);
    /* May overrule the broker on one item of a call: anything but OUTCOME_DONE is the answer. */
    enum outcome (*meddle)(struct world *world, enum settlement_kind kind, struct item *item);
    weir_status fetch_failure; /* while set, fetches fail so; WEIR_DENIED is fatal */
    bool store_down;
    weir_duration claim_takes; /* and keeps later claims and heartbeats waiting */
    const char *blocker;
    int64_t replay_until;
    void (*watch)(struct world *world); /* after every turn */
    void *user;

    weir_time now;
    uint64_t seed, random;
    struct heap events;
    struct item *items;
    int count, capacity, first_live;
    int last_of_key[MAX_KEYS];
    struct process processes[MAX_PROCESSES];

    struct row rows[MAX_ROWS];
    size_t row_count;
    int64_t epochs;
    struct done_range done_ranges[4 * MAX_ROWS];
    size_t done_range_count;
    struct stored {
        int item;
        int64_t number;
    } * stored; /* in order; some may have gone */
    size_t stored_count;
    int64_t numbers;
    int waiting;
    struct group {
        uint64_t id, turn, oldest_turn;
        uint32_t size, left; /* of its next fetch, and of this one */
        weir_time paused_until, oldest;
    } * groups;
    bool rebalancing;
    weir_time disturbed_at; /* when something last went wrong; in the future during a freeze */
    struct checkpoint_maker checkpoint; /* of the last batch */

    /* What has been seen. */
    struct beginning {
        weir_time at;
        int item;
    } * starts;
    size_t start_count;
    unsigned fetches, settlements, writes, claims, deliveries;
    uint64_t store_fetches, leases, mark_writes;
    int max_waiting;
    int acked_waiting; /* as a segmented queue was told */
    unsigned turns, turns_now;
    uint32_t asked[16]; /* by the first fetches */
    uint64_t max_bytes;
    struct buffer log;
    bool traced, verbose;
    uint64_t trace;
};

/* world.c */

/* Takes the settings above from `description`. */
struct world *world_new(struct world description);
/* Kills what still runs. */
void world_free(struct world *world);

/* Adds items, now, and returns the first. Pointers to items stay good. */
struct item *publish(struct world *world, int count, int key);

/* Options are "name=value", separated by semicolons. */
struct process *start(struct world *world, const char *options);
/* Makes the process look again, after the test has changed something. */
void poke(struct process *process);
/* Pauses the process, or that key alone. Either way, all else is resumed. */
void set_paused(struct process *process, bool paused, int key);
void stop(struct process *process);
void kill_process(struct process *process);

void pass(struct world *world, weir_duration duration);
/* Each fails the test if it takes longer than `max`, and returns how long it took. */
weir_duration pass_until_safe(struct world *world, weir_duration max);
weir_duration pass_until_ended(struct process *process, weir_duration max);

int count_dead(const struct world *world);
bool logged(const struct world *world, const char *text);
/* The most deliveries that started in any such span, for one key or for NO_KEY all. */
size_t max_starts_within(const struct world *world, weir_duration span, int key);

/* For the models. */

typedef void step(struct process *process, void *job);
/* Does nothing if the process has died by then. */
void later(struct process *process, weir_duration delay, step *what, void *job);
/* Finishes the job after the world's latency. */
void answer(struct process *process, struct job *job, enum outcome outcome);
bool chance(struct world *world, unsigned percent);
/* Whether the world's faults fail this call. */
bool faults(struct world *world);
/* Something goes wrong until then, which excuses a repeat of what finishes about now. */
void disturb_until(struct world *world, weir_time until);
/* Fails the job, if the world's faults say so. */
bool fails(struct process *process, struct job *job);
weir_duration latency(struct world *world);

struct item *item_of(struct world *world, const weir_message *message);
weir_message *wrap(struct message_batch *batch, const struct item *item);
uint64_t hash_of(const struct item *item);
/* It has succeeded and any result is saved, it is a dead letter, or was passed over as the options
 * say. */
bool is_finished(const struct process *process, const struct item *item);
/* It is finished, or waits in the store. */
bool is_safe(const struct process *process, const struct item *item);

#define check(world, condition)                                                                    \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            world_fail(world, #condition, __FILE__, __LINE__);                                     \
        }                                                                                          \
    } while (0)
_Noreturn void world_fail(const struct world *world, const char *what, const char *file, int line);

/* trace.c */

void trace_begin(struct world *world);
void trace_end(const struct world *world);
void trace_bytes(struct process *process, const void *data, size_t size);
void trace_call(struct process *process, const char *call, int64_t first, int64_t second);
void trace_message(struct process *process, const weir_message *message, int64_t detail);

/* fetches.c, broker.c, journal.c, database.c, stored.c, saved.c and service.c: the models */

void fetch_began(struct process *process, struct fetch *fetch, step *arrives);
void fetch_ended(struct process *process, struct fetch *fetch, enum outcome outcome);
/* Ends the fetch, if the world says that it fails. */
bool fetch_fails(struct process *process, struct fetch *fetch);

void broker_attach(struct process *process);
void broker_serve(struct world *world);
/* The only process loses its connection to a queue that holds its messages. */
void broker_disconnect(struct process *process);

void outbox_attach(struct process *process);

void journal_attach(struct process *process);
bool journal_owns(const struct world *world, struct segment_range range, const struct item *item);
/* Tells the process that the item has come. */
void journal_notify(struct process *process, const struct item *item);
/* Takes every partition away, and then deals them out among the live processes. */
void journal_rebalance(struct world *world);

void database_create(struct world *world);
void database_attach(struct process *process);
/* Stores a position, unless it is fenced. `apply` first makes the transaction's other changes. */
bool database_commit(struct process *process, const struct progress *progress, step *apply,
                     void *job);
void database_check_prefix(const struct process *process, const struct row *row, int64_t to);
struct row *database_row(struct world *world, uint32_t id);
/* Each marks the rows as wanted, and changes them if they are free. Call it again until true. */
bool database_split(struct world *world, uint32_t id);
bool database_merge(struct world *world, uint32_t id);

void stored_attach(struct process *process);
/* Sets the results that would refuse the write, and returns whether there are none. */
bool stored_fits(struct process *process, struct store_write *write);
void stored_write(struct process *process, void *job);
void stored_set_waiting(struct world *world, struct item *item, bool waiting);
bool stored_has_ahead(struct world *world, const struct item *item, bool waiting_only);
/* Checks that the marks call nothing finished that is not safe, and keeps them. */
void database_keep_marks(struct process *process, struct row *row, weir_bytes marks);

void saved_attach(struct process *process);
void saved_give_result(const struct world *world, weir_message *message);
/* Sets the result that would refuse the write, and returns whether there is none. */
bool saved_fit(struct process *process, struct store_write *write);
void saved_write(struct process *process, struct store_write *write);

void service_attach(struct process *process);

#endif
