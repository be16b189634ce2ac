/* The tracker of a log. It claims segments, and stores the end of each one's finished prefix.
 *
 * A finished entry leaves its segment's list, so the first one listed marks that end. An entry that
 * is nacked stays listed until the segment is given up, and keeps the position before it. What is
 * finished beyond the position is stored beside it, as done marks. */
#ifndef WEIR_CORE_TRACKER_POSITION_POSITION_H
#define WEIR_CORE_TRACKER_POSITION_POSITION_H

#include "core/tracker/tracker.h"

struct position_config {
    const char *name; /* the consumer's */
    weir_duration claim_timeout;
    struct position start; /* of a log with no store */
    bool transactional;    /* the sink writes in the store's transaction */
    bool keeps_marks;      /* the store or the source can hold done marks */
    bool manual;           /* `progress manual` */
    weir_checkpoint *(*make_checkpoint)(const struct checkpoint_maker *maker);
    void *user;
};

/* NULL without memory. */
struct tracker *position_tracker_new(struct tracker_context context, struct position_config config);
/* The application says that all up to the checkpoint is safe. */
void position_tracker_checkpoint(struct tracker *tracker,
                                 const struct checkpoint_maker *checkpoint);

#endif
