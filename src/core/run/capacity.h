/* What the dispatcher can take on, as a value that the engine passes to the fetcher. */
#ifndef WEIR_CORE_RUN_CAPACITY_H
#define WEIR_CORE_RUN_CAPACITY_H

#include <weir/stats.h>

#include "flow/throughput.h"

struct capacity {
    uint32_t slots;      /* deliveries that may run at once */
    uint32_t running;    /* deliveries that do */
    uint32_t batch;      /* messages that it takes to fill a slot */
    uint64_t overhead;   /* the bytes that the running deliveries take */
    uint64_t demand;     /* of a stream's reader */
    bool quick;          /* the sink takes only microseconds a message */
    bool starved;        /* a slot is free, and nothing that is here can start */
    bool probing;        /* the receiver is in trouble, and gets only probes */
    uint32_t refusals;   /* of those probes, in a row */
    double learned_rate; /* messages a second; negative if none has been learned */
    struct throughput throughput;
    weir_hold hold; /* why no more started in this turn; WEIR_HOLD_EMPTY if nothing was ready */
};

#endif
