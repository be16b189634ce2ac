#include "runtime/checkpoint.h"

#include <pthread.h>
#include <stdlib.h>

#include "io/loop.h"

struct checkpoint_queue {
    pthread_mutex_t mutex;
    struct loop *loop; /* NULL once closed */
    size_t checkpoints;
    struct list committed;
};

/* A commit queues the checkpoint itself, so that it needs no memory and cannot fail. */
struct weir_checkpoint {
    struct link link;
    struct checkpoint_queue *queue;
    struct checkpoint_maker made;
    bool freed; /* by the program, while it was queued */
};

struct checkpoint_queue *checkpoint_queue_new(struct loop *loop)
{
    struct checkpoint_queue *queue = malloc(sizeof *queue);
    if (queue) {
        *queue = (struct checkpoint_queue){.mutex = PTHREAD_MUTEX_INITIALIZER, .loop = loop};
    }
    return queue;
}

static void unlock_or_free(struct checkpoint_queue *queue)
{
    bool unused = !queue->loop && queue->checkpoints == 0;
    pthread_mutex_unlock(&queue->mutex);
    if (unused) {
        pthread_mutex_destroy(&queue->mutex);
        free(queue);
    }
}

static void empty(struct checkpoint_queue *queue, struct engine *engine)
{
    for (weir_checkpoint *each; (each = LIST_SHIFT(&queue->committed, weir_checkpoint, link));) {
        if (engine) {
            engine_checkpoint(engine, &each->made);
        }
        if (each->freed) {
            queue->checkpoints--;
            free(each);
        }
    }
}

void checkpoint_queue_collect(struct checkpoint_queue *queue, struct engine *engine)
{
    pthread_mutex_lock(&queue->mutex);
    empty(queue, engine);
    pthread_mutex_unlock(&queue->mutex);
}

void checkpoint_queue_close(struct checkpoint_queue *queue)
{
    if (queue) {
        pthread_mutex_lock(&queue->mutex);
        empty(queue, NULL);
        queue->loop = NULL;
        unlock_or_free(queue);
    }
}

weir_checkpoint *checkpoint_queue_make(struct checkpoint_queue *queue,
                                       const struct checkpoint_maker *maker)
{
    weir_checkpoint *checkpoint = malloc(sizeof *checkpoint);
    if (checkpoint) {
        *checkpoint = (weir_checkpoint){.queue = queue, .made = *maker};
        pthread_mutex_lock(&queue->mutex);
        queue->checkpoints++;
        pthread_mutex_unlock(&queue->mutex);
    }
    return checkpoint;
}

void weir_checkpoint_commit(weir_checkpoint *checkpoint)
{
    if (!checkpoint) {
        return;
    }
    struct checkpoint_queue *queue = checkpoint->queue;
    pthread_mutex_lock(&queue->mutex);
    if (queue->loop) {
        list_move(&queue->committed, &checkpoint->link);
        loop_wake(queue->loop);
    }
    pthread_mutex_unlock(&queue->mutex);
}

void weir_checkpoint_free(weir_checkpoint *checkpoint)
{
    if (!checkpoint) {
        return;
    }
    struct checkpoint_queue *queue = checkpoint->queue;
    pthread_mutex_lock(&queue->mutex);
    checkpoint->freed = true;
    if (!checkpoint->link.list) {
        queue->checkpoints--;
        free(checkpoint);
    }
    unlock_or_free(queue);
}
