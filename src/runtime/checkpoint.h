/* Where a program's checkpoints, committed on any thread, wait for the loop. The queue lives for as
 * long as its consumer or any of its checkpoints does. */
#ifndef WEIR_RUNTIME_CHECKPOINT_H
#define WEIR_RUNTIME_CHECKPOINT_H

#include "core/engine.h"

struct checkpoint_queue;

/* NULL without memory. */
struct checkpoint_queue *checkpoint_queue_new(struct loop *loop);
/* Later commits do nothing. Takes NULL. */
void checkpoint_queue_close(struct checkpoint_queue *queue);

/* Any thread. NULL without memory. */
weir_checkpoint *checkpoint_queue_make(struct checkpoint_queue *queue,
                                       const struct checkpoint_maker *maker);
/* Gives the engine what has been committed. */
void checkpoint_queue_collect(struct checkpoint_queue *queue, struct engine *engine);

#endif
