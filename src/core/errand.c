/* The life of a job, and what follows when the source or the store fails one. */
#include <stdlib.h>

#include "base/units.h"
#include "core/parts.h"

static const struct backoff trouble_backoff = {WEIR_MILLIS(100), WEIR_SECONDS(5)};

void *errand_new(struct engine *engine, size_t size, size_t job_offset,
                 void (*finished)(struct engine *, struct errand *))
{
    struct errand *errand = calloc(1, size);
    if (!errand) {
        engine_fail_no_memory(engine);
        return NULL;
    }
    struct job *job = (struct job *)(void *)((char *)errand + job_offset);
    job->inbox = &engine->inbox;
    job->errand = errand;
    errand->finished = finished;
    list_append(&engine->errands, &errand->link);
    return errand;
}

void errand_free(struct errand *errand)
{
    if (errand->arena) {
        arena_free(errand->arena);
    }
    list_remove(&errand->link);
    free(errand);
}

void trouble_note(struct engine *engine, struct trouble *trouble, const weir_error *error)
{
    if (trouble->count == 0 || strcmp(trouble->error.message, error->message) != 0) {
        log_warning(engine->logger, "%s; trying the %s again", error->message, trouble->party);
    }
    trouble->error = *error;
    if (trouble->count == 0) {
        trouble->since = engine->now;
    } else if (engine->now < trouble->retry_at) {
        return; /* it was under way when the last one failed */
    }
    trouble->count++;
    trouble->retry_at =
        engine->now + backoff_delay(trouble_backoff, trouble->count, &engine->random);
}

void trouble_clear(struct engine *engine, struct trouble *trouble)
{
    if (trouble->count > 0) {
        log_info(engine->logger, "the %s is back after %s and %u failed %s", trouble->party,
                 duration_text(engine->now - trouble->since).text, trouble->count,
                 trouble->count == 1 ? "try" : "tries");
        trouble->count = 0;
        trouble->retry_at = 0;
    }
}

void troubles_lapse(struct engine *engine)
{
    if (!engine->segments.first) {
        engine->admission.trouble.count = 0;
    }
    if (engine->queue ? engine->stats.held == 0 : !engine->segments.first) {
        engine->store_trouble.count = engine->leases.trouble.count = 0;
    }
}

const struct trouble *trouble_oldest(const struct engine *engine)
{
    const struct trouble *all[] = {&engine->admission.trouble, &engine->leases.trouble,
                                   &engine->claims.trouble, &engine->store_trouble};
    const struct trouble *oldest = NULL;
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        if (all[i]->count > 0 && (!oldest || all[i]->since < oldest->since)) {
            oldest = all[i];
        }
    }
    return oldest;
}

void store_answered(struct engine *engine, struct trouble *trouble, const struct job *job)
{
    if (job->outcome == OUTCOME_DONE) {
        trouble_clear(engine, trouble);
    } else if (job->outcome == OUTCOME_AGAIN) {
        trouble_note(engine, trouble, &job->error);
    } else if (job->outcome == OUTCOME_FATAL) {
        engine_fail(engine, &job->error);
    }
}
