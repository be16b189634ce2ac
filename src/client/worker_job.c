#include "client/worker_job.h"

#include <stdlib.h>

struct worker_job {
    struct task task;
    struct workers *workers;
    struct job *job;
    job_function *run;
    void *owner;
    enum outcome outcome;
};

static void run_on_worker(struct task *task)
{
    struct worker_job *self = CONTAINER_OF(task, struct worker_job, task);
    self->outcome = self->run(self->owner, self->job);
}

static void finish(struct task *task)
{
    struct worker_job *self = CONTAINER_OF(task, struct worker_job, task);
    if (!workers_closing(self->workers)) {
        job_finish(self->job, self->outcome);
    }
    free(self);
}

bool workers_run_job(struct workers *workers, struct job *job, job_function *run, void *owner)
{
    struct worker_job *self = malloc(sizeof *self);
    if (!self) {
        return false;
    }
    *self = (struct worker_job){.task = {.run = run_on_worker, .done = finish},
                                .workers = workers,
                                .job = job,
                                .run = run,
                                .owner = owner};
    workers_submit(workers, &self->task);
    return true;
}
