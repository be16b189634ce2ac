/* What the engine's parts share. Nothing outside src/core includes this.
 *
 * A message goes through the parts in this order, and each turn runs them backwards, so that what
 * one frees the one before it can use:
 *
 *   admission -> intake -> lanes -> dispatch -> verdicts -> letters -> ledger -> leases | positions
 */
#ifndef WEIR_CORE_STATE_H
#define WEIR_CORE_STATE_H

#include "base/error.h"
#include "base/heap.h"
#include "base/json.h"
#include "base/map.h"
#include "core/engine.h"
#include "core/strategy.h"
#include "flow/learner.h"
#include "flow/receiver.h"
#include "flow/tuner.h"

/* The first member of whatever holds a job: one allocation, which the engine can always find. */
struct errand {
    struct link link;
    void (*finished)(struct engine *engine, struct errand *errand);
    struct arena *arena; /* freed with it; may be NULL */
};

/* A fetch, and then the parcel that it brought, until nothing refers to its messages. */
struct load {
    struct errand errand;
    struct fetch fetch;
    struct link link; /* in admission.open, then in engine.loads */
    struct segment *segment;
    weir_time started;
    uint64_t stirs; /* admission.stirs when it started */
    size_t size;    /* as counted against `max-bytes` */
    size_t weight;  /* as counted against each segment that has a message in it */
    size_t references;
};

enum stage {
    STAGE_WAITING,   /* in a lane */
    STAGE_OUT,       /* in a delivery or on its way to being a letter; it has its lane's turn */
    STAGE_ACKING,    /* a queue's, until the broker confirms */
    STAGE_RETURNING, /* likewise */
    STAGE_DROPPED,   /* a log's, which will be read again: the position stays before it */
    STAGE_GONE
};

/* Why a waiting message cannot start yet. */
enum { AWAITS_TIMER = 1, AWAITS_SCREENING = 2, AWAITS_LEASE = 4 };

/* A message in the engine's hands. It lives in its load's arena. */
struct held {
    weir_message *message;
    struct load *load;
    struct segment *segment; /* not to be used once it is gone */
    struct lane *lane;
    struct link in_segment;
    struct link in_line; /* in its lane, its segment's letters, or a queue of settlements */
    struct heap_node timer;
    const struct position *before; /* where the log stands if this is its first unfinished one */
    int64_t arrival;
    int64_t turn; /* its arrival, unless it has since been sent to the back */
    uint64_t key_hash;
    uint64_t cost;
    uint32_t tag;

    enum stage stage;
    uint8_t awaits;
    bool permit;     /* it holds one; a parked message does not */
    bool fresh;      /* it has never been delivered */
    bool doomed;     /* it is to be given up on when its turn comes... */
    bool follower;   /* ...only because its key has a dead letter */
    bool committing; /* in the transaction that is being put together */

    uint32_t failures; /* attempts spent */
    uint32_t refusals; /* answers of busy */
    uint32_t narrowed; /* the largest batch that it may be in; 0 for any */
    struct suspicion suspicion;
    struct lease *lease; /* a queue's */
};

struct lease {
    struct held *held;
    struct heap_node timer;
    weir_time expires;
    weir_duration delay; /* of its hand-back */
    uint32_t failures;   /* of calls about it, in a row */
    bool renewing, lost;
};

/* Messages that wait together. In a serial lane only the first may start, and only while none is
 * out. A lane exists while it has members. */
struct lane {
    struct map_entry entry;
    struct link link;       /* in lanes.all */
    struct link in_doomed;  /* while its first message is doomed */
    struct heap_node ready; /* in its first message's tag while that can start, or in lanes.paced */
    struct list waiting;
    uint32_t members, out;
    uint32_t backing_off;
    bool serial;
    bool broken;            /* while verdicts are applied: an earlier message of this lane failed */
    weir_duration interval; /* how long its key's rate last held it */
    char key[];
};

/* The lanes that could start a message of one tag. */
struct tag {
    struct heap ready;
    bool refused; /* by the limiter, in this turn */
    bool queued;  /* it holds a turn at the limiter */
};

enum segment_state {
    SEGMENT_CLAIMING,
    SEGMENT_ACTIVE,
    SEGMENT_DRAINING, /* nothing starts; what has started may finish and be stored */
    SEGMENT_LOST,     /* nothing starts, and nothing is stored */
    SEGMENT_RELEASED
};

/* A queue is one segment too, with no claim or position. */
struct segment {
    struct link link;
    struct segment_range range;
    enum segment_state state;
    bool newly_lost; /* its deliveries have yet to be cancelled */
    uint64_t tenure; /* tells this claim from an earlier one */
    int64_t epoch;
    weir_time renewed_at;
    weir_time drain_by;
    size_t jobs; /* that refer to it */

    struct list unfinished; /* in the order they were read */
    uint32_t permits, out;
    size_t bytes; /* of the loads that its messages keep alive */

    struct position cursor; /* how far it has been read */
    int64_t replay_until;
    struct arena arena; /* holds the head starts */
    const struct head_start *head_starts;
    size_t head_start_count;
    bool fetching, caught_up, ended;
    struct segment *next_rider; /* while a load that serves it is being taken in */
    weir_time poll_at;
    const struct held *halted_at;

    struct strategy strategy;
    struct list letters; /* out, and not yet in a record */
    bool has_letters;
    weir_time crowded_until; /* a key has as many parked letters as it may */
    bool writing;            /* a record or a transaction is under way */
    bool handled;            /* a message has finished since the last one began */
    weir_time written_at;
    bool bookmarking, bookmark_failed;
    int64_t bookmarked;
    weir_time bookmarked_at;
};

/* Failures in a row of the source or the store. */
struct trouble {
    const char *party;
    uint32_t count;
    weir_time since, retry_at;
    weir_error error;
};

/* A delivery, from its start until the sink has finished with it. */
struct flight {
    struct errand errand;
    struct delivery delivery;
    struct link link; /* in dispatch.running, .overdue, .abandoned or .spare */
    struct link in_runs;
    struct segment *segment; /* set if it is all of one segment, in order */
    uint32_t first, end;     /* the messages that have yet to be dealt with */
    weir_time started;
    weir_time seen_at; /* of a run: when its worker was last seen to move, and how far */
    uint32_t seen_taken;
    uint64_t episode;
    bool timed_out;
    bool cut; /* cancelled through no fault of its own */
    weir_message *messages[];
};

struct admission {
    struct chain chain;
    struct mode_gates mode;
    uint32_t max_in_flight;
    uint32_t size;      /* of a full fetch */
    uint32_t permits;   /* held by messages */
    uint32_t asked;     /* held by open fetches */
    uint32_t processed; /* to be released at the end of the turn */
    struct list open;

    weir_time gates_asleep_until;
    weir_time linger_until; /* NEVER unless lingering */
    weir_time rest_until;   /* after empty answers that came at once; a stream's next poll */
    uint32_t quick_empties;
    uint32_t slots; /* as of its last turn, like the next */
    bool unlimited;
    uint64_t stirs;
    bool sharing;   /* a queue whose gates are also another consumer's */
    bool plentiful; /* the last fetch was full */
    struct trouble trouble;
    char blocker[160];
    int64_t blocked_at;

    /* Recent means. */
    double finished; /* messages, fading with time */
    weir_time faded_at;
    double service_time, round_trip; /* seconds */
    double cost, bytes;              /* of a message */

    weir_hold hold; /* why it fetched no more in this turn */
    const char *gate;
};

struct lanes {
    struct map by_key;
    struct list all, spare;
    struct list doomed;
    struct heap paced; /* held by their key's rate, by when to ask again */
    struct tag *tags;
    size_t tag_count, next_tag;
    int64_t arrivals;
    uint32_t waiting, parked, fresh;
    uint32_t behind; /* members of serial lanes, but for one each */
};

struct dispatch {
    uint32_t concurrency; /* as set */
    uint32_t capacity;    /* of a delivery */
    uint32_t run_length;
    struct list running, overdue, abandoned, spare;
    struct list runs; /* flights that have messages to take back */
    struct receiver receiver;
    struct learner learner;
    struct tuner tuner;
    bool limited, key_limited;
    bool probe_afar;   /* in an outage, every other probe is picked at random */
    bool told_trouble; /* the log has heard that the receiver is in trouble */
    char refusal[160];
    weir_hold hold; /* why it started no more in this turn; WEIR_HOLD_EMPTY if nothing was ready */
};

struct leases {
    struct heap due;     /* renewals, which may be sent early */
    struct heap later;   /* retries and last moments, which may not */
    struct heap retries; /* settlements that failed */
    struct trouble trouble;
    struct list acks, returns;
    weir_time ack_at;
    uint32_t unsettled;   /* acking or returning */
    uint32_t unconfirmed; /* acknowledgements given up on, during the stop */
};

struct claims {
    struct trouble trouble;
    bool surveying;
    uint32_t open;   /* claims that have not been answered */
    bool wants_more; /* than it may have open at once */
    weir_time survey_at;
    weir_time claim_at;   /* not before this, after a claim failed */
    weir_time settled_at; /* when it should have all the segments that it is going to get */
    uint64_t generation;  /* of the last assignment that was carried out */
    uint64_t tenures;
    char owner[160]; /* who has the segments, while this process has none */
};

enum phase { PHASE_RUNNING, PHASE_STOPPING, PHASE_CUTTING, PHASE_FLUSHING, PHASE_DONE };

struct engine {
    struct engine_parts parts;
    const struct settings *settings;
    const struct source_traits *traits;
    const struct logger *logger;
    bool queue, streaming;
    bool in_order;      /* a log whose segments have one delivery at a time */
    bool transactional; /* the sink writes in the store's transaction */

    weir_time now, began;
    weir_time next; /* the earliest time that any part has asked for in this turn */
    uint64_t random;
    struct inbox inbox;
    struct list errands, loads, segments;
    int64_t dropped;    /* messages at STAGE_DROPPED */
    struct heap timers; /* of held messages */
    struct json_parser parser;
    bool keys_checked;

    struct admission admission;
    struct lanes lanes;
    struct dispatch dispatch;
    struct leases leases;
    struct claims claims;
    struct list screenings; /* to be tried again */
    struct trouble store_trouble;

    uint64_t demand;
    bool awaiting_reader;

    enum phase phase;
    weir_time deadline; /* of the phase; NEVER until a stop is asked for */
    bool cancelled;
    bool
        unstored; /* a segment was lost during the stop, with finished messages past its position */
    weir_time idle_since;
    weir_error result;
    weir_stats stats;
};

/* Asks for a turn at `time` unless it has come, and says whether it has. */
static inline bool engine_due(struct engine *engine, weir_time time)
{
    if (time > engine->now) {
        engine->next = MIN(engine->next, time);
    }
    return time <= engine->now;
}

#endif
