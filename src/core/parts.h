/* What each of the engine's parts does for the others, file by file. */
#ifndef WEIR_CORE_PARTS_H
#define WEIR_CORE_PARTS_H

#include "core/state.h"

/* errand.c */

/* A zeroed struct that starts with an errand and has a job at `job_offset`. Without memory it
 * fails the run, and returns NULL. */
void *errand_new(struct engine *engine, size_t size, size_t job_offset,
                 void (*finished)(struct engine *, struct errand *));
void errand_free(struct errand *errand);
/* Notes a failure that may pass, and when to try again. */
void trouble_note(struct engine *engine, struct trouble *trouble, const weir_error *error);
void trouble_clear(struct engine *engine, struct trouble *trouble);
/* Only a later job of its kind would clear a trouble, so forget one that no job will follow. */
void troubles_lapse(struct engine *engine);
/* NULL if all is well. */
const struct trouble *trouble_oldest(const struct engine *engine);
/* Notes or clears the trouble, or fails the run, as the job's outcome says. */
void store_answered(struct engine *engine, struct trouble *trouble, const struct job *job);

/* stop.c and endings.c */

/* Stops, and ends with this error unless there was an earlier one. */
void engine_fail(struct engine *engine, const weir_error *error);
void engine_fail_no_memory(struct engine *engine);
/* Asks for a stop if the input has ended, or the run has been idle or failing for too long. */
void endings_watch(struct engine *engine);
/* Asks for a stop within `stop-timeout`, unless one has been asked for. */
void stop_in_good_time(struct engine *engine);
/* Starts or deepens a stop, if it is time to. */
void stop_begin(struct engine *engine);
/* Ends the run, if it is time to. */
void stop_conclude(struct engine *engine);

/* admission.c and prefetch.c */

bool admission_init(struct engine *engine);
void admission_turn(struct engine *engine);
void admission_return_permit(struct engine *engine, struct held *held);
void admission_cancel(struct engine *engine);
/* Gives the gates back every permit that is still out. */
void admission_close(struct engine *engine);

/* How many more messages to ask for now. If none, it sets admission.hold. */
uint32_t prefetch_room(struct engine *engine);
/* Whether a log's segment should be read further. A rider on another's fetch may hold more. */
bool prefetch_wants(struct engine *engine, const struct segment *segment, bool rider);
/* Whether the next fetch is better left until some of what is held has finished. */
bool prefetch_can_wait(const struct engine *engine);
/* How many bytes the next fetch may bring. */
size_t prefetch_bytes(const struct engine *engine);
void prefetch_note_fetch(struct engine *engine, const struct load *load);
void prefetch_note_delivery(struct engine *engine, uint32_t messages, weir_duration took);

/* intake.c and sorter.c */

/* Takes in what a fetch brought. The first `permits` messages have one. Returns how many of those
 * it did not keep. */
uint32_t intake_load(struct engine *engine, struct load *load, uint32_t permits);
void load_release(struct engine *engine, struct load *load);

struct sorting {
    bool matches; /* the filter */
    bool doomed;  /* the message's reason says why */
    uint32_t tag;
    uint64_t cost;
};
/* Reads what the selectors name, and sets the message's key. False without memory. */
bool sorter_read(struct engine *engine, struct arena *arena, weir_message *message,
                 struct sorting *sorting);

/* lanes.c */

bool lanes_init(struct engine *engine);
void lanes_free(struct engine *engine);
/* Finds or makes the message's lane, and puts it last. False without memory. */
bool lanes_add(struct engine *engine, struct held *held);
/* The first message of the lane, if nothing but a running predecessor could stop it. */
struct held *lane_next(const struct lane *lane);
/* Lanes take turns. But a log of one segment goes oldest first unless keys have rates: that keeps
 * the finished prefix close behind, so a restart repeats little. */
bool lanes_go_by_age(const struct engine *engine);
/* From waiting to out. */
void lanes_take(struct engine *engine, struct held *held);
/* From out to waiting, at the front; or with `last`, behind others where order allows. */
void lanes_put_back(struct engine *engine, struct held *held, bool last);
/* Takes it out of its lane for good, if it is in one. */
void lanes_leave(struct engine *engine, struct held *held);
/* Sets or clears one reason for a waiting message to wait. */
void lanes_await(struct engine *engine, struct held *held, uint8_t what, bool on);
/* Gives back the permit of a waiting message. */
void lanes_park(struct engine *engine, struct held *held);
void lanes_back_off(struct engine *engine, struct held *held, weir_duration delay);
/* Parks the lane until its key's rate allows another message. */
void lanes_pace(struct engine *engine, struct lane *lane, weir_time until);
/* Files the lane where it belongs, after a change to it or to its first message. */
void lanes_review(struct engine *engine, struct lane *lane);
void lanes_wake(struct engine *engine);

/* dispatch.c, flights.c and verdicts.c */

void dispatch_init(struct engine *engine);
void dispatch_turn(struct engine *engine);
/* How many deliveries may run at once, and how many do. */
uint32_t dispatch_limit(const struct engine *engine);
uint32_t dispatch_running(const struct engine *engine);
/* Whether the sink takes only microseconds a message, so that they go in long runs. */
bool dispatch_is_quick(const struct engine *engine);

/* An empty flight. Without memory it fails the run, and returns NULL. */
struct flight *flight_new(struct engine *engine);
void flight_add(struct flight *flight, struct held *held);
/* Hands it to the sink; or if it is empty, keeps it for later. */
void flight_start(struct engine *engine, struct flight *flight);
/* Times flights out, and takes back the messages that a slow run has not come to. */
void flights_watch(struct engine *engine);
/* Cancels the flights that hold only this segment's messages, or all for NULL. Returns how many. */
uint32_t flights_cut(struct engine *engine, const struct segment *segment);
/* Hands back every message that is still in flight, whatever the sink does with it. */
void flights_abandon(struct engine *engine);

/* Acts on the verdicts of the flight's remaining messages. */
void verdicts_apply(struct engine *engine, struct flight *flight);
void verdict_ack(struct engine *engine, const struct flight *flight, struct held *held);

/* letters.c */

/* Gives up on a message that is out, as `dead-letter` says. */
void letters_give_up(struct engine *engine, struct held *held);
/* Gives up on the doomed messages whose turn has come. */
void letters_turn(struct engine *engine);
/* Asks the store which of the load's messages that await screening are behind a dead letter. */
void letters_screen(struct engine *engine, struct load *load, size_t count);
bool letters_follow_keys(const struct engine *engine);
/* For a record that is done: whether it was written, and dealing with its letters. */
bool letters_fitted(const struct record *record);
void letters_recorded(struct engine *engine, struct segment *segment, const struct record *record);

/* ledger.c */

/* Enters a message that has just arrived. False without memory. */
bool ledger_add(struct engine *engine, struct held *held);
/* The message is safe: acknowledge it, or let the position pass it. */
void ledger_finish(struct engine *engine, struct held *held);
/* The message is to be delivered again, by someone, after `delay`. */
void ledger_hand_back(struct engine *engine, struct held *held, weir_duration delay);
/* Hands back what waits behind it in a serial lane, which may span segments: only its own. */
void ledger_hand_back_successors(struct engine *engine, struct held *held, weir_duration delay);
/* Puts a message that is out back in its lane and returns true, unless it can no longer start
 * here: then it hands it back. */
bool ledger_requeue(struct engine *engine, struct held *held, bool last);
void ledger_forget(struct engine *engine, struct held *held);
/* The wait before a queue's failed message should come again. */
weir_duration ledger_redelivery_delay(struct engine *engine, const struct held *held);

/* "line 7" or "message 4f2a", for the log. */
struct label {
    char text[224];
};
struct label ledger_label(const struct engine *engine, const struct held *held);

/* leases.c */

bool lease_begin(struct engine *engine, struct held *held);
/* Queues the acknowledgement or hand-back that the message's stage calls for. */
void lease_settle(struct engine *engine, struct held *held, bool urgent);
/* Cuts short the wait for a fuller call of acknowledgements. */
void leases_hurry(struct engine *engine);
void leases_turn(struct engine *engine);

/* segments.c, positions.c and claims.c */

/* Without memory it fails the run, and returns NULL. */
struct segment *segment_new(struct engine *engine, struct segment_range range);
void segment_activate(struct engine *engine, struct segment *segment, struct position position);
struct segment *segment_find(const struct engine *engine, uint32_t id);
void segment_drain(struct engine *engine, struct segment *segment);
void segment_lose(struct engine *engine, struct segment *segment, const char *why);
/* Stops the segment at a message that is out, and that can be neither delivered nor put aside. */
void segment_halt(struct engine *engine, struct held *held);
void segment_free(struct engine *engine, struct segment *segment);
void segments_turn(struct engine *engine);

/* The end of the finished prefix, counting the messages that are marked as committing. */
struct position positions_consumed(const struct segment *segment);
/* Gives an in-order flight its share of the segment's progress. */
void positions_join(struct engine *engine, struct flight *flight);
/* A write of this progress has ended, with or without a commit. */
void positions_written(struct engine *engine, struct segment *segment,
                       const struct progress *progress, bool committed);
/* Stores what there is to store. Returns true once a segment that is leaving has nothing left. */
bool positions_turn(struct engine *engine, struct segment *segment);

/* Whether a partitioned source has yet to hear of the segment's stored position. */
bool positions_unbookmarked(const struct engine *engine, const struct segment *segment);

weir_duration claims_beat(const struct engine *engine);
void claims_turn(struct engine *engine);

/* report.c */

void report_latency(weir_latency *latency, weir_duration duration, uint32_t count);
void report_turn(struct engine *engine);

#endif
