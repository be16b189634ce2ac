/* What a stream's thread, in stream.c, shares with its reader, in stream_read.c.
 *
 * A delivery goes from `offered`, which is the loop's, through `ready` and `read` to `settled`,
 * which are under the runner's mutex, and back to the loop. */
#ifndef WEIR_RUNTIME_STREAM_H
#define WEIR_RUNTIME_STREAM_H

#include <weir/stream.h>

#include "runtime/runner.h"

struct weir_stream {
    struct runner runner;
    struct sink sink;
    pthread_t thread;
    int fd;
    bool on_demand; /* or else it runs as a consumer */
    atomic_uint stops;

    /* The loop's own. */
    struct list offered;
    weir_error arisen;
    bool has_cancelled;   /* a delivery, in this turn */
    uint64_t lost_leases; /* as of the last turn */

    /* From the reader. */
    uint64_t demand;
    struct list settled;
    bool coming_again; /* one of those was not acknowledged */
    bool resume;
    bool cancelled;

    /* For the reader. */
    pthread_cond_t changed;
    struct list ready, read;
    struct list copies;    /* of those in `read`, each with a reference */
    struct list to_cancel; /* the same, where the reader has yet to hear of a cancel */
    weir_error error;      /* yet to be told */
    bool told;             /* of an error, and it has not read on since */
    bool exhausted, done, disconnected;
    bool readable;
    weir_error result;
};

static inline struct delivery *delivery_of(struct link *link)
{
    return LINK_OWNER(link, struct delivery, link);
}

/* These are called with the mutex held. */

/* Whether the reader will get no more messages. */
bool stream_has_ended(const weir_stream *stream);
/* Brings the descriptor up to date, and wakes the readers if there is something for them. */
void stream_announce(weir_stream *stream);
void stream_give_back(weir_stream *stream, struct delivery *delivery);

#endif
