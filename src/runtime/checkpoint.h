/* Where a program's checkpoints, committed on any thread, wait for the loop. The board lives for as
 * long as its consumer or any of its checkpoints does. */
#ifndef WEIR_RUNTIME_CHECKPOINT_H
#define WEIR_RUNTIME_CHECKPOINT_H

#include "core/engine.h"

struct board;

/* NULL without memory. */
struct board *board_new(struct loop *loop);
/* Later commits do nothing. Takes NULL. */
void board_close(struct board *board);

/* Any thread. NULL without memory. */
weir_checkpoint *board_make_checkpoint(struct board *board, const struct checkpoint_maker *maker);
/* Gives the engine what has been committed. */
void board_collect(struct board *board, struct engine *engine);

#endif
