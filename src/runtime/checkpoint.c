#include "runtime/checkpoint.h"

#include <pthread.h>
#include <stdlib.h>

#include "io/loop.h"

struct board {
    pthread_mutex_t mutex;
    struct loop *loop; /* NULL once closed */
    size_t checkpoints;
    struct list committed;
};

/* A commit queues the checkpoint itself, so that it needs no memory and cannot fail. */
struct weir_checkpoint {
    struct link link;
    struct board *board;
    struct checkpoint_maker made;
    bool freed; /* by the program, while it was queued */
};

struct board *board_new(struct loop *loop)
{
    struct board *board = malloc(sizeof *board);
    if (board) {
        *board = (struct board){.mutex = PTHREAD_MUTEX_INITIALIZER, .loop = loop};
    }
    return board;
}

static void unlock_or_free(struct board *board)
{
    bool unused = !board->loop && board->checkpoints == 0;
    pthread_mutex_unlock(&board->mutex);
    if (unused) {
        pthread_mutex_destroy(&board->mutex);
        free(board);
    }
}

static void empty(struct board *board, struct engine *engine)
{
    for (weir_checkpoint *each; (each = LIST_SHIFT(&board->committed, weir_checkpoint, link));) {
        if (engine) {
            engine_checkpoint(engine, &each->made);
        }
        if (each->freed) {
            board->checkpoints--;
            free(each);
        }
    }
}

void board_collect(struct board *board, struct engine *engine)
{
    pthread_mutex_lock(&board->mutex);
    empty(board, engine);
    pthread_mutex_unlock(&board->mutex);
}

void board_close(struct board *board)
{
    if (board) {
        pthread_mutex_lock(&board->mutex);
        empty(board, NULL);
        board->loop = NULL;
        unlock_or_free(board);
    }
}

weir_checkpoint *board_make_checkpoint(struct board *board, const struct checkpoint_maker *maker)
{
    weir_checkpoint *checkpoint = malloc(sizeof *checkpoint);
    if (checkpoint) {
        *checkpoint = (weir_checkpoint){.board = board, .made = *maker};
        pthread_mutex_lock(&board->mutex);
        board->checkpoints++;
        pthread_mutex_unlock(&board->mutex);
    }
    return checkpoint;
}

void weir_checkpoint_commit(weir_checkpoint *checkpoint)
{
    if (!checkpoint) {
        return;
    }
    struct board *board = checkpoint->board;
    pthread_mutex_lock(&board->mutex);
    if (board->loop) {
        list_move(&board->committed, &checkpoint->link);
        loop_wake(board->loop);
    }
    pthread_mutex_unlock(&board->mutex);
}

void weir_checkpoint_free(weir_checkpoint *checkpoint)
{
    if (!checkpoint) {
        return;
    }
    struct board *board = checkpoint->board;
    pthread_mutex_lock(&board->mutex);
    checkpoint->freed = true;
    if (!checkpoint->link.list) {
        board->checkpoints--;
        free(checkpoint);
    }
    unlock_or_free(board);
}
