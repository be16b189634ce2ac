#include "flow/receiver.h"

#define FIRST_PAUSE WEIR_MILLIS(20)
#define LONGEST_PAUSE WEIR_SECONDS(2)
/* Refusals come quickly, so a probe that is still running after this long was let in. */
#define PATIENCE WEIR_SECONDS(1)
#define WIDEST_RAMP 16384
#define DOWNS_TO_BLAME 3
/* A message is alone in its trouble if this many succeed for each other one that meets "down". */
#define SUCCESSES_PER_DOWN 4

void receiver_init(struct receiver *receiver, struct backoff backoff)
{
    weir_duration longest = MAX(MIN(backoff.longest, LONGEST_PAUSE), WEIR_MILLIS(1));
    *receiver =
        (struct receiver){.pauses = {MIN(FIRST_PAUSE, longest), longest}, .troubled_since = NEVER};
}

static void widen(struct receiver *receiver, uint32_t by)
{
    receiver->ramp = receiver->ramp + by < WIDEST_RAMP ? receiver->ramp + by : 0;
}

bool receiver_allows(struct receiver *receiver, weir_time now, weir_time *retry_at)
{
    if (now < receiver->paused_until) {
        *retry_at = MIN(*retry_at, receiver->paused_until);
        return false;
    }
    if (receiver->ramp == 0 || receiver->probes < receiver->ramp) {
        return true;
    }
    if (now < receiver->widen_at) {
        *retry_at = MIN(*retry_at, receiver->widen_at);
        return false;
    }
    widen(receiver, receiver->ramp);
    return true;
}

uint64_t receiver_started(struct receiver *receiver, weir_time now)
{
    receiver->probes++;
    receiver->widen_at = now + PATIENCE;
    return receiver->episode;
}

void receiver_ended(struct receiver *receiver, uint64_t episode)
{
    receiver->probes -= episode == receiver->episode;
}

void receiver_answered(struct receiver *receiver, uint64_t episode)
{
    if (receiver_in_outage(receiver)) {
        return;
    }
    receiver->refusals = 0;
    receiver->troubled_since = NEVER;
    if (receiver->ramp > 0 && episode == receiver->episode) {
        widen(receiver, 1);
    }
}

void receiver_succeeded(struct receiver *receiver, uint64_t episode, uint32_t messages)
{
    receiver->successes += messages;
    receiver->failed_count = 0;
    receiver_answered(receiver, episode);
}

void receiver_refused(struct receiver *receiver, uint64_t episode, weir_time now,
                      weir_duration delay, uint64_t *random)
{
    receiver->refused_at = now;
    if (receiver->troubled_since == NEVER) {
        receiver->troubled_since = now;
    }
    weir_time until = time_after(now, delay);
    weir_time paused_until = MAX(now, receiver->paused_until);
    if (until > paused_until) {
        receiver->troubled_since = time_after(receiver->troubled_since, until - paused_until);
        receiver->paused_until = until;
    }
    if (episode == receiver->episode) {
        receiver->episode++;
        receiver->ramp = 1;
        receiver->probes = 0;
        if (delay <= 0) {
            until = now + backoff_delay(receiver->pauses, ++receiver->refusals, random);
            receiver->paused_until = MAX(receiver->paused_until, until);
        }
    }
}

void receiver_note_failure(struct receiver *receiver, uint64_t id_hash)
{
    for (size_t i = 0; i < receiver->failed_count; i++) {
        if (receiver->failed[i] == id_hash) {
            return;
        }
    }
    if (!receiver_in_outage(receiver)) {
        receiver->failed[receiver->failed_count++] = id_hash;
    }
}

bool receiver_blames(struct receiver *receiver, struct suspicion *suspicion)
{
    uint64_t successes = receiver->successes - suspicion->successes;
    uint64_t other_downs = receiver->downs - suspicion->downs;
    if (suspicion->count == 0 || successes > SUCCESSES_PER_DOWN * other_downs) {
        suspicion->count++;
    }
    suspicion->successes = receiver->successes;
    suspicion->downs = ++receiver->downs;
    return suspicion->count >= DOWNS_TO_BLAME;
}
