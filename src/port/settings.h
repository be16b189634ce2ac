/* The options, parsed. src/config fills this in; the runtime then replaces each "by source" value
 * (0, NULL or *_DEFAULT), so that the engine and adapters meet none. */
#ifndef WEIR_PORT_SETTINGS_H
#define WEIR_PORT_SETTINGS_H

#include <weir/gate.h>
#include <weir/limiter.h>
#include <weir/message.h>

#include "base/limit.h"
#include "base/log.h"
#include "base/random.h"
#include "base/selector.h"
#include "base/variables.h"

/* For `concurrency`, `max-in-flight` and `max-segments`. */
#define AUTOMATIC 0
#define MAX_CONCURRENCY 10000
#define MAX_SEGMENTS 1024
#define UNLIMITED_ATTEMPTS UINT32_MAX

enum start { START_BEGINNING, START_END };
enum overflow { OVERFLOW_WAIT, OVERFLOW_DEFER };
enum order { ORDER_DEFAULT, ORDER_NONE, ORDER_KEY, ORDER_ALL };
enum unmatched { UNMATCHED_DEFAULT, UNMATCHED_ACK, UNMATCHED_RETURN };
enum dead_letter_policy {
    DEAD_LETTER_DEFAULT,
    DEAD_LETTER_STORE,
    DEAD_LETTER_NONE,
    DEAD_LETTER_DROP,
    DEAD_LETTER_BROKER /* the runtime turns it into NONE, once the source has taken note */
};
enum progress_kind { PROGRESS_BATCH, PROGRESS_MANUAL };
enum limit_outage { LIMIT_OUTAGE_PAUSE, LIMIT_OUTAGE_SHARE, LIMIT_OUTAGE_FULL };

struct texts {
    const char **items;
    size_t count;
};

/* A part of a message from which some limit reads its cost. */
struct stated_cost {
    const struct stated_cost *next;
    const char *option;
    struct selector selector;
};

struct filter {
    struct selector selector;
    struct texts values;
};

struct settings {
    /* Where from, where to. */
    const char *source;
    const char *sink;
    const char *body, *body_file; /* the runtime reads the file into `body` */
    uint64_t sink_seed; /* set by the runtime: a hash of the options that identify the sink, or 0 */
    const char *store;  /* NULL: by source. The runtime then turns "none" into NULL */
    const char *name;
    bool name_is_derived; /* set by the runtime */
    const char *setup;
    const void *of_source, *of_sink; /* the structs of their own options; set by the runtime */
    struct variables variables;      /* set by the runtime */

    /* Reading. */
    enum start start;
    unsigned unwrap; /* a bit for each of its words */
    struct selector id_from;
    struct filter filter;
    enum unmatched unmatched;
    uint64_t max_message_size;

    /* Results. */
    const char *results;
    const char *results_path; /* NULL unless that names a file; set by the runtime */
    bool wants_results; /* by `results`, or by a cost that is read from them; set by the runtime */

    /* Admission. */
    uint32_t concurrency;
    uint32_t max_in_flight;
    uint32_t batch; /* 0: by source */
    weir_duration linger;
    weir_mode mode;
    weir_duration max_wait;
    weir_duration poll_time;
    weir_duration poll_period; /* 0: by source */
    uint64_t max_bytes;

    /* Rates, as text that is known to parse; NULL for no limit. */
    const char *rate;
    const char *key_rate;
    struct selector tag;
    struct cost cost;
    uint32_t tasks;
    const char *limit_store, *limit_name;
    enum limit_outage limit_outage;
    /* Set by the runtime. */
    bool cost_is_default;
    bool follows_limits; /* it never sets those of its fleet */
    const struct stated_cost *stated_costs;

    /* Keys. */
    struct selector key, limit_key;
    uint32_t key_concurrency; /* 0: unlimited */
    enum order order;
    enum overflow overflow;

    /* Failure. */
    uint32_t attempts; /* 0: by source */
    struct retry_schedule backoff;
    weir_duration retry_for; /* WEIR_FOREVER unless given */
    uint32_t outage_after;   /* 0: never */
    uint64_t max_waiting_bytes;
    weir_duration timeout;
    weir_duration max_outage; /* 0: by source */
    enum dead_letter_policy dead_letter;

    /* Progress. */
    uint32_t segments, max_segments;
    enum progress_kind progress;
    weir_duration claim_timeout;
    weir_duration seen_retention; /* 0: by source */

    /* The run. */
    bool dry_run;
    weir_duration until_idle, stop_timeout;
    uint32_t max_messages, max_rejects; /* 0: unlimited */
    struct logger logger;

    /* From the C API. */
    weir_handler *handler;
    weir_batch_handler *batch_handler;
    void *handler_user;
    weir_gate **gates;
    size_t gate_count;
    weir_limiter *limiter;
};

#endif
