/* Waking a thread costs more than a quick task. So one worker is woken for all that a turn
 * submitted, and a worker that leaves tasks behind it wakes the next before it starts its own. */
#include "io/workers.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "io/thread.h"

struct worker {
    struct link link;
    pthread_t thread;
};

struct workers {
    struct link link; /* in the loop's pools */
    struct loop *loop;
    size_t max_threads;

    /* The loop's own. */
    struct list threads;
    struct list submitted;
    size_t unfinished;

    pthread_mutex_t mutex;
    pthread_cond_t work;
    struct list waiting, finished;
    atomic_bool closing;
};

static void move_all(struct list *to, struct list *from)
{
    while (from->first) {
        list_append(to, list_shift(from));
    }
}

static void *work(void *argument)
{
    struct workers *workers = argument;
    pthread_mutex_lock(&workers->mutex);
    while (!workers->closing) {
        struct task *task = LIST_SHIFT(&workers->waiting, struct task, link);
        if (!task) {
            pthread_cond_wait(&workers->work, &workers->mutex);
            continue;
        }
        bool more = workers->waiting.count > 0;
        pthread_mutex_unlock(&workers->mutex);
        if (more) {
            pthread_cond_signal(&workers->work);
        }
        task->run(task);
        pthread_mutex_lock(&workers->mutex);
        list_append(&workers->finished, &task->link);
        if (workers->finished.count == 1) {
            pthread_mutex_unlock(&workers->mutex);
            loop_wake(workers->loop);
            pthread_mutex_lock(&workers->mutex);
        }
    }
    pthread_mutex_unlock(&workers->mutex);
    return NULL;
}

static weir_status add_thread(struct workers *workers, weir_error *error)
{
    struct worker *worker = malloc(sizeof *worker);
    if (!worker) {
        return error_no_memory(error);
    }
    weir_status status = thread_start(&worker->thread, work, workers, error);
    if (status == WEIR_OK) {
        list_append(&workers->threads, &worker->link);
    } else {
        free(worker);
    }
    return status;
}

weir_status workers_new(struct workers **out, struct loop *loop, size_t max_threads,
                        weir_error *error)
{
    struct workers *workers = malloc(sizeof *workers);
    if (!workers) {
        return error_no_memory(error);
    }
    *workers = (struct workers){.loop = loop,
                                .max_threads = max_threads,
                                .mutex = PTHREAD_MUTEX_INITIALIZER,
                                .work = PTHREAD_COND_INITIALIZER};
    weir_status status = add_thread(workers, error);
    if (status != WEIR_OK) {
        free(workers);
        return status;
    }
    list_append(&loop->pools, &workers->link);
    *out = workers;
    return WEIR_OK;
}

void workers_submit(struct workers *workers, struct task *task)
{
    assert(!task->link.list);
    list_append(&workers->submitted, &task->link);
    workers->unfinished++;
    loop_hurry(workers->loop);
    if (workers->threads.count < MIN(workers->unfinished, workers->max_threads)) {
        add_thread(workers, NULL); /* if it fails, the task waits for a thread that there is */
    }
}

void workers_dispatch(struct loop *loop)
{
    LIST_EACH (workers, &loop->pools, struct workers, link) {
        if (workers->submitted.first) {
            pthread_mutex_lock(&workers->mutex);
            move_all(&workers->waiting, &workers->submitted);
            pthread_mutex_unlock(&workers->mutex);
            pthread_cond_signal(&workers->work);
        }
    }
}

static void call_done(struct workers *workers, struct list *tasks)
{
    while (tasks->first) {
        struct task *task = LIST_SHIFT(tasks, struct task, link);
        workers->unfinished--;
        task->done(task);
    }
}

void workers_collect(struct loop *loop)
{
    LIST_EACH (workers, &loop->pools, struct workers, link) {
        struct list finished = {0};
        if (workers->unfinished > 0) {
            pthread_mutex_lock(&workers->mutex);
            move_all(&finished, &workers->finished);
            pthread_mutex_unlock(&workers->mutex);
        }
        call_done(workers, &finished);
    }
}

bool workers_closing(const struct workers *workers)
{
    return workers->closing;
}

void workers_free(struct workers *workers)
{
    if (!workers) {
        return;
    }
    pthread_mutex_lock(&workers->mutex);
    workers->closing = true;
    pthread_mutex_unlock(&workers->mutex);
    pthread_cond_broadcast(&workers->work);
    LIST_EACH (worker, &workers->threads, struct worker, link) {
        pthread_join(worker->thread, NULL);
        free(worker);
    }
    workers->max_threads = 0;
    call_done(workers, &workers->finished);
    call_done(workers, &workers->waiting);
    call_done(workers, &workers->submitted);
    assert(workers->unfinished == 0);
    list_remove(&workers->link);
    pthread_cond_destroy(&workers->work);
    pthread_mutex_destroy(&workers->mutex);
    free(workers);
}
