/* An adapter's job that blocks, and so runs on one of its workers. */
#ifndef WEIR_CLIENT_WORKER_JOB_H
#define WEIR_CLIENT_WORKER_JOB_H

#include "io/workers.h"
#include "port/job.h"

typedef enum outcome job_function(void *owner, struct job *job);

/* Calls `run` on a worker, and then finishes the job with its outcome on the loop's thread. A job
 * that is unfinished at workers_free is dropped. False, with the job untouched, without memory. */
bool workers_run_job(struct workers *workers, struct job *job, job_function *run, void *owner);

#endif
