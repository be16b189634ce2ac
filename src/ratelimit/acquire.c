/* The limiter's calls for threads: acquire, which waits, and try. */
#include <assert.h>

#include "base/error.h"
#include "io/thread.h"
#include "ratelimit/limiter_state.h"

/* How long past its time-out a call waits for a limit store to answer. */
#define STORE_GRACE WEIR_SECONDS(1)
#define FAST_PATH_SPAN (WEIR_MILLIS(1) / 10)

/* One call for credits. It joins the queues of all its tags in one step, so any two calls stand in
 * the same order in every queue, and cannot deadlock. */
struct acquisition {
    weir_limiter *limiter;
    weir_time now;
    pthread_cond_t woken;
    bool has_waited;
    size_t count;
    struct need {
        struct tag_queue *tag;
        weir_credit *credit;
        uint64_t wanted;
        struct waiter waiter;
    } needs[LIMIT_MAX_TAGS];
};

static_assert(LIMIT_MAX_TAGS <= 64, "prepare keeps a bit for each tag");

static void wake(void *context)
{
    pthread_cond_signal(context);
}

static weir_status find_tag(weir_limiter *limiter, const char *name, size_t *index,
                            weir_error *error)
{
    const char *first = limiter->names[0];
    for (*index = 0; *index < limiter->tag_count; ++*index) {
        if (name && first ? strcmp(name, limiter->names[*index]) == 0 : name == first) {
            return WEIR_OK;
        }
    }
    if (!name) {
        return error_set(error, WEIR_INVALID, "the limit has tags: ask for one, such as \"%s\"",
                         first);
    }
    return error_set(error, WEIR_INVALID, "the limit has no tag \"%.*s\"%s",
                     BYTES_ARG(bytes_of(name)), first ? "" : ", nor any other");
}

/* Leaves out the tags of which nothing is wanted. */
static weir_status prepare(struct acquisition *request, weir_limiter *limiter, weir_credit *credits,
                           size_t count, weir_error *error)
{
    for (size_t i = 0; i < count; i++) {
        credits[i].granted = 0;
    }
    request->limiter = limiter;
    request->count = 0;
    uint64_t seen = 0;
    for (size_t i = 0; i < count; i++) {
        size_t index;
        weir_status status = find_tag(limiter, credits[i].tag, &index, error);
        if (status != WEIR_OK) {
            return status;
        }
        uint64_t bit = (uint64_t)1 << index;
        if (seen & bit) {
            return error_set(error, WEIR_INVALID,
                             "the tag \"%.*s\" is asked for twice; add them up",
                             BYTES_ARG(bytes_of(credits[i].tag)));
        }
        seen |= bit;
        if (credits[i].wanted > 0) {
            struct need *need = &request->needs[request->count++];
            need->tag = &limiter->tags[index];
            need->credit = &credits[i];
            need->wanted = credits[i].wanted;
            need->waiter.link = (struct link){0};
            need->waiter.wake = wake;
            need->waiter.context = &request->woken;
        }
    }
    return WEIR_OK;
}

static void set_costs(struct need *need, uint64_t credits)
{
    for (size_t i = 0; i < need->tag->count; i++) {
        uint64_t fixed = need->tag->budgets[i]->fixed;
        need->waiter.costs[i] = fixed > 0 ? fixed : credits;
    }
}

/* The limits may have been replaced since it last looked. */
static bool all_met(struct acquisition *request)
{
    bool met = true;
    for (struct need *need = request->needs; need < request->needs + request->count; need++) {
        set_costs(need, need->wanted);
        tag_fill(need->tag, request->now);
        met = met && tag_grants(need->tag, &need->waiter, request->now);
    }
    return met;
}

static void take_all(struct acquisition *request)
{
    for (struct need *need = request->needs; need < request->needs + request->count; need++) {
        need->credit->granted = need->wanted;
        tag_take(need->tag, need->waiter.costs, request->now);
    }
}

/* As much of what it wants as every limit has, by one of the two counts of a budget. */
static uint64_t on_hand(const struct need *need, weir_time now,
                        uint64_t (*count)(const struct budget *, weir_time))
{
    uint64_t credits = tag_serves(need->tag, &need->waiter) ? need->wanted : 0;
    for (size_t i = 0; i < need->tag->count; i++) {
        const struct budget *budget = need->tag->budgets[i];
        uint64_t has = count(budget, now);
        if (budget->fixed == 0) {
            credits = MIN(credits, has);
        } else if (has < budget->fixed) {
            credits = 0;
        }
    }
    return credits;
}

/* Each tag gives what it has, unless another waiter is ahead there. */
static void take_some(struct acquisition *request)
{
    for (struct need *need = request->needs; need < request->needs + request->count; need++) {
        need->credit->granted = on_hand(need, request->now, budget_credits);
        if (need->credit->granted > 0) {
            set_costs(need, need->credit->granted);
            tag_take(need->tag, need->waiter.costs, request->now);
        }
    }
}

/* A store is not asked for credits that this process could not use. So at its time-out a call
 * lowers what it wants to what it could. Returns whether that may bring it any. */
static bool want_less(struct acquisition *request)
{
    bool lowered = false;
    for (struct need *need = request->needs; need < request->needs + request->count; need++) {
        uint64_t credits = on_hand(need, request->now, budget_own_credits);
        const struct budget *first = need->tag->budgets[0];
        bool has_asked = need->tag->count == 1 && first->remote.kind == REMOTE_SHARED_RATE;
        if (!has_asked && credits < need->wanted &&
            credits > on_hand(need, request->now, budget_credits)) {
            need->wanted = credits;
            lowered = true;
        }
    }
    return lowered;
}

static bool awaits_answer(const struct tag_queue *tag)
{
    for (size_t i = 0; i < tag->count; i++) {
        const struct budget *budget = tag->budgets[i];
        if (budget->policy.paid && remote_is_asking(&budget->remote) &&
            !budget_is_cut_off(budget)) {
            return true;
        }
    }
    return false;
}

/* Returns when to look again. */
static weir_time queue(struct acquisition *request, bool *awaits_store)
{
    weir_time soonest = NEVER;
    *awaits_store = false;
    limiter_declare(request->limiter);
    for (struct need *need = request->needs; need < request->needs + request->count; need++) {
        weir_time due = tag_wait(need->tag, &need->waiter, request->now);
        soonest = MIN(soonest, due);
        *awaits_store = *awaits_store || awaits_answer(need->tag);
    }
    return soonest;
}

/* Whether no quota is too small for it. With `bursts`, nor is any burst. */
static bool fits(const struct acquisition *request, bool bursts)
{
    for (const struct need *need = request->needs; need < request->needs + request->count; need++) {
        for (size_t i = 0; i < need->tag->count; i++) {
            const struct budget *budget = need->tag->budgets[i];
            uint64_t cost = budget->fixed > 0 ? budget->fixed : need->wanted;
            if (cost > budget->max_cost ||
                (bursts && gcra_units(&budget->gcra, cost) > budget->gcra.burst)) {
                return false;
            }
        }
    }
    return true;
}

/* Whether all is met. It returns still in the queues, with what has gathered there. */
static bool await(struct acquisition *request, weir_time deadline)
{
    weir_limiter *limiter = request->limiter;
    while (!limiter->closed && !all_met(request)) {
        if (deadline == NEVER && !fits(request, false)) {
            return false;
        }
        bool awaits_store;
        weir_time due = queue(request, &awaits_store);
        weir_time end = awaits_store ? time_after(deadline, STORE_GRACE) : deadline;
        if (request->now >= end) {
            return false;
        }
        request->has_waited = true;
        thread_wait(&request->woken, &limiter->lock, MIN(due, end));
        weir_time now = clock_now();
        limiter->latest = MAX(limiter->latest, now);
        request->now = limiter->latest;
    }
    return !limiter->closed;
}

static void begin(struct acquisition *request, weir_time now)
{
    request->woken = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    request->has_waited = false;
    request->now = limiter_lock(request->limiter, now);
}

static weir_status finish(struct acquisition *request, bool met, weir_error *error)
{
    for (size_t i = 0; i < request->count; i++) {
        tag_leave(request->needs[i].tag, &request->needs[i].waiter);
    }
    bool closed = request->limiter->closed;
    limiter_unlock(request->limiter);
    if (request->has_waited) {
        pthread_cond_destroy(&request->woken);
    }
    if (met) {
        return WEIR_OK;
    }
    return closed ? error_set(error, WEIR_CLOSED, "the limiter is closed")
                  : error_set(error, WEIR_TIMEOUT, "the limit does not allow all the credits yet");
}

weir_status weir_limiter_acquire_tagged(weir_limiter *limiter, weir_credit *credits, size_t count,
                                        weir_duration timeout, weir_error *error)
{
    struct acquisition request;
    weir_status status = prepare(&request, limiter, credits, count, error);
    if (status != WEIR_OK) {
        return status;
    }
    begin(&request, clock_now());
    weir_time deadline = time_after(request.now, MAX(timeout, 0));
    if (await(&request, deadline)) {
        take_all(&request);
        return finish(&request, true, error);
    }
    if (!limiter->closed && deadline == NEVER) {
        finish(&request, false, NULL);
        return error_set(error, WEIR_INVALID, "that is more than the quota ever allows at once");
    }
    if (!limiter->closed && want_less(&request)) {
        await(&request, deadline);
    }
    if (!limiter->closed) {
        take_some(&request);
    }
    return finish(&request, false, error);
}

static void open_fast_path(weir_limiter *limiter, weir_time now)
{
    if (limiter->is_fast) {
        limiter->fast_path.offered = budget_credits(limiter->only, now);
        limiter->fast_path.until = now + FAST_PATH_SPAN;
        limiter->fast_path.left = limiter->fast_path.offered;
    }
}

static bool take_from_fast_path(struct fast_path *fast_path, uint64_t wanted, weir_time now)
{
    uint64_t left = atomic_load(&fast_path->left);
    while (wanted > 0 && left >= wanted && now < atomic_load(&fast_path->until)) {
        if (atomic_compare_exchange_weak(&fast_path->left, &left, left - wanted)) {
            return true;
        }
    }
    return false;
}

/* The usual case, in few instructions: one limit, no queue, and enough credits. */
static bool take_at_once(weir_limiter *limiter, uint64_t wanted)
{
    weir_time now = clock_now();
    if (take_from_fast_path(&limiter->fast_path, wanted, now)) {
        return true;
    }
    now = limiter_lock(limiter, now);
    struct budget *budget = limiter->only;
    bool met = budget && !limiter->tags->waiters.first;
    if (met) {
        budget_fill(budget, 0, now);
        met = budget_holds(budget, wanted, now);
    }
    if (met) {
        budget_take(budget, wanted, now);
        open_fast_path(limiter, now);
    }
    limiter_unlock(limiter);
    return met;
}

weir_status weir_limiter_acquire(weir_limiter *limiter, uint64_t wanted, weir_duration timeout,
                                 uint64_t *granted, weir_error *error)
{
    weir_credit credit = {.wanted = wanted, .granted = wanted};
    weir_status status = take_at_once(limiter, wanted)
                             ? WEIR_OK
                             : weir_limiter_acquire_tagged(limiter, &credit, 1, timeout, error);
    if (granted) {
        *granted = credit.granted;
    }
    return status;
}

/* How long until this request, which is in its queues, and all ahead of it can have been served. */
static weir_duration expected_wait(const struct acquisition *request)
{
    weir_time latest = request->now;
    for (const struct need *need = request->needs; need < request->needs + request->count; need++) {
        weir_time due;
        const struct budget *budget =
            need->tag->budgets[tag_binding(need->tag, &need->waiter, request->now, &due)];
        if (budget->policy.paid && due == NEVER) { /* another process may end the pause */
            due = request->now + STORE_GRACE;
        } else if (budget->policy.paid && remote_is_asking(&budget->remote)) {
            due = MAX(due, request->now + STORE_GRACE);
        }
        latest = MAX(latest, due);
    }
    return latest == NEVER ? WEIR_FOREVER : MAX(latest - request->now, 1);
}

weir_status weir_limiter_try_tagged(weir_limiter *limiter, weir_credit *credits, size_t count,
                                    weir_duration *retry_after, weir_error *error)
{
    struct acquisition request;
    weir_duration wait = WEIR_FOREVER;
    weir_status status = prepare(&request, limiter, credits, count, error);
    if (status == WEIR_OK) {
        begin(&request, clock_now());
        bool can_pass = fits(&request, true);
        bool met = can_pass && await(&request, request.now);
        if (met) {
            take_all(&request);
            wait = 0;
        } else if (can_pass && !limiter->closed) {
            wait = expected_wait(&request);
        }
        status = finish(&request, met, error);
    }
    if (retry_after) {
        *retry_after = wait;
    }
    return status;
}

weir_status weir_limiter_try(weir_limiter *limiter, uint64_t wanted, weir_duration *retry_after,
                             weir_error *error)
{
    weir_credit credit = {.wanted = wanted};
    return weir_limiter_try_tagged(limiter, &credit, 1, retry_after, error);
}
