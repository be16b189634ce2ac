/* Why the run is held back, more finely than weir_hold says it: that names the stage at which the
 * next message waits, and this names whose doing it is. Slots that a silent receiver keeps full are
 * no fault of `concurrency`. */
#ifndef WEIR_CORE_CAUSES_H
#define WEIR_CORE_CAUSES_H

#include "base/buffer.h"

/* causes.c has their names, and docs/operations.md says what each means. */
enum cause {
    CAUSE_EMPTY,
    CAUSE_PAUSE,
    CAUSE_SOURCE_SLOW,
    CAUSE_SOURCE_FAILING,
    CAUSE_TRANSACTION,
    CAUSE_STANDBY,
    CAUSE_STORE_SLOW,
    CAUSE_STORE_FAILING,
    CAUSE_STORE_FULL,
    CAUSE_HALTED,
    CAUSE_GATE,
    CAUSE_MEMORY,
    CAUSE_CONCURRENCY,
    CAUSE_DEMAND,
    CAUSE_RATE,
    CAUSE_LIMIT_STORE_FAILING,
    CAUSE_KEY_RATE,
    CAUSE_KEY_CONCURRENCY,
    CAUSE_KEY_PAUSED,
    CAUSE_KEY_FAILING,
    CAUSE_ORDER,
    CAUSE_BACKOFF,
    CAUSE_RECEIVER_SLOW,
    CAUSE_RECEIVER_SILENT,
    CAUSE_RECEIVER_DOWN,
    CAUSE_RECEIVER_FAILING,
    CAUSE_RECEIVER_REJECTING,
    CAUSE_RECEIVER_BUSY,
    CAUSE_RECEIVER_WAIT,
    CAUSE_RECEIVER_LIMIT,
    CAUSE_COUNT
};

#define CAUSE_DETAIL_SIZE 160

/* A zeroed one has seen nothing. */
struct causes {
    enum cause present;
    weir_time judged_at;
    weir_duration total[CAUSE_COUNT];
    weir_duration recent[2][CAUSE_COUNT]; /* in this second, and in the one before */
    weir_time second_ends;
    char details[CAUSE_COUNT][CAUSE_DETAIL_SIZE]; /* the last of each */

    /* What takes a walk to find, and so is found a few times a second. */
    struct survey {
        weir_time at;
        uint32_t parkings; /* the scheduler's count then */
        enum cause stuck;  /* of a segment that reads no further; or CAUSE_EMPTY */
        enum cause keys;   /* why most queued messages cannot start; or CAUSE_EMPTY */
        bool has_unhealthy;
        char detail[CAUSE_DETAIL_SIZE]; /* of `stuck` */
    } survey;
};

struct engine;

/* Last in each turn, once the statistics have their `hold`. */
void causes_turn(struct engine *engine);
/* Appends further members of a JSON object. */
void causes_describe(const struct engine *engine, struct buffer *out);

#endif
