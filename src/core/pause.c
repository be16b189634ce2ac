/* A pause: nothing is fetched or started, and what has not started goes back to its source. What is
 * running finishes, and claims are kept up. A paused key's messages wait as a throttled key's do.
 */
#include "core/state.h"

/* By then every process of a fleet has heard of the pause. */
#define SPREAD_TIME WEIR_SECONDS(2)

void engine_set_pauses(struct engine *engine, const struct pauses *pauses, weir_time now)
{
    struct run *run = &engine->run;
    if (run->paused != pauses->all) {
        run->paused = pauses->all;
        engine->pause_changed_at = now;
        weir_duration age = engine->began == NEVER ? pauses->age : 0;
        dispatcher_note_pause(engine->dispatcher, now - age);
    }
    if (!key_pauses_replace(&run->key_pauses, pauses->keys, pauses->key_count, now)) {
        run_fail_no_memory(run);
    }
    scheduler_look_again(engine->scheduler);
    if (engine->readers[FROM_STORE].fetcher) {
        fetcher_notify(engine->readers[FROM_STORE].fetcher);
    }
}

void engine_end_wait(struct engine *engine, weir_bytes key, weir_time now)
{
    dispatcher_end_wait(engine->dispatcher, key, now);
    scheduler_look_again(engine->scheduler);
}

/* A message that goes back at once would pass from each process that still polls to the next, and
 * could use up its receives on the way. Polls that were open at the pause bring the late ones. */
static weir_duration hand_back_delay(const struct engine *engine, const struct tracker *tracker)
{
    if (!tracker->context.source->traits.redrives) {
        return 0;
    }
    bool late = engine->run.now > engine->pause_changed_at;
    return SPREAD_TIME + (late ? engine->settings->poll_time : 0);
}

/* A retry of dead letters does not wait for a resume: a paused key's stay as they are. */
static void leave_paused_letters(struct engine *engine)
{
    LIST_EACH (segment, &source_of(engine)->inflight.segments, struct segment, link) {
        LIST_EACH (entry, &segment->unfinished, struct entry, in_segment) {
            if (entry->stage == STAGE_QUEUED &&
                key_is_paused(&engine->run.key_pauses, entry->limit_key_hash)) {
                tracker_nack_successors(entry, 0);
                tracker_nack(entry, 0);
            }
        }
    }
}

void pause_turn(struct engine *engine)
{
    const struct source_traits *source = &engine->source->traits;
    if (engine->run.key_pauses.current.first && source->shape == SHAPE_QUEUE && source->ends) {
        leave_paused_letters(engine);
    }
    if (!engine->run.paused) {
        return;
    }
    dispatcher_note_pause(engine->dispatcher, engine->run.now);
    EACH_READER (reader, engine) {
        if (reader->inflight.at_stage[STAGE_QUEUED] == 0) {
            continue;
        }
        struct tracker *tracker = reader->tracker;
        LIST_EACH (segment, &reader->inflight.segments, struct segment, link) {
            tracker->ops->hand_back(tracker, segment, hand_back_delay(engine, tracker));
        }
    }
}
