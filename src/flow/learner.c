#include "flow/learner.h"

#include <math.h>

#define FIRST_RATE 10.0 /* at least */
#define LOWEST_RATE (1.0 / 60)
#define HIGHEST_RATE 1e9
/* A start may make up for a timer that was this late. */
#define SLACK WEIR_MILLIS(5)
/* Beyond this, time with nothing to send is left out of a round: it says nothing of the limit. */
#define LULL WEIR_MILLIS(250)

/* A round needs this many messages or this much time to be a measure. */
#define SHORTEST_ROUND 10
#define SHORTEST_ROUND_TIME WEIR_SECONDS(1)

/* The edge is tried again once a refusal there is cheap, in calls and in time paused. */
#define PATIENCE_SECONDS 2.0
#define PATIENCE_MESSAGES 40.0 /* for each refusal */
#define MOST_REFUSALS_COUNTED 4
#define PATIENCE_PAUSES 20.0
#define MOST_PATIENCE_SECONDS 120.0

#define MARGIN 0.04
#define FASTEST_DOUBLING 0.25 /* seconds */
#define LARGEST_STEP 0.25     /* of the rate, for one message */
/* A pace that was borne this long was not far over the limit. */
#define NEAR_MISS 0.7     /* seconds */
#define TYPICAL_BURST 0.1 /* seconds' worth */

/* If refusals go on while the pace falls this far, they are not about the rate. Those of a closed
 * window come in a row, and are never taken for that. */
#define FUTILE_FALL 0.75
#define PROBES_OF_A_WINDOW 2
#define REBOUND 2.0
#define MOST_NOISE 0.5
#define NOISE_ALLOWANCE 50 /* calls' worth, since chance is uneven */
#define NOISE_MEMORY 0.6   /* from one round to the next */

bool learner_allows(struct learner *learner, weir_time now, weir_time *retry_at)
{
    if (learner->rate == 0 || now >= learner->due) {
        return true;
    }
    *retry_at = MIN(*retry_at, learner->due);
    return false;
}

static weir_duration time_for(const struct learner *learner, double messages)
{
    return (weir_duration)(messages * 1e9 / learner->rate);
}

/* The limit has lifted when a rate far over the edge goes mostly unused. */
static void turn_second(struct learner *learner, weir_time now)
{
    if (now < learner->second_ends) {
        return;
    }
    bool follows = now < learner->second_ends + WEIR_SECONDS(1);
    learner->last_second = follows ? learner->this_second : 0;
    if (learner->rate > 2 * learner->edge && learner->used < 0.5) {
        learner->rate = 0;
    }
    learner->this_second = learner->used = 0;
    learner->second_ends = now + WEIR_SECONDS(1);
}

void learner_started(struct learner *learner, weir_time now, uint32_t messages)
{
    turn_second(learner, now);
    learner->this_second += messages;
    if (learner->rate == 0) {
        return;
    }
    learner->used += messages / learner->rate;
    weir_duration late = now - learner->due;
    learner->due = (late > SLACK ? now : learner->due) + time_for(learner, messages);
    if (learner->passed <= 0) {
        learner->resumed = now;
    } else if (late > LULL) {
        learner->began += late - LULL;
        learner->resumed += late - LULL;
    }
    learner->passed += messages;
}

/* How fast the rate's logarithm grows, a second. */
static double steepness(const struct learner *learner)
{
    double steepest = M_LN2 / FASTEST_DOUBLING;
    if (learner->patience == 0) {
        return steepest;
    }
    double progress = learner->driven / learner->patience;
    return fmin((MARGIN + 0.25 * pow(progress, 5)) / learner->patience, steepest);
}

void learner_accepted(struct learner *learner, weir_time now, uint32_t messages)
{
    (void)now;
    if (learner->rate == 0) {
        return;
    }
    double seconds = messages / learner->rate;
    learner->driven += seconds;
    learner->rate *= 1 + fmin(steepness(learner) * seconds, LARGEST_STEP * messages);
    learner->rate = fmin(learner->rate, HIGHEST_RATE);
}

static void begin_round(struct learner *learner, double edge, double patience, weir_time now)
{
    learner->edge = fmax(edge, LOWEST_RATE);
    learner->rate = learner->edge * (1 - MARGIN);
    learner->patience = patience;
    learner->passed = learner->driven = 0;
    learner->refusals = learner->probes = 0;
    learner->used = 1;
    learner->began = learner->resumed = now;
    learner->due = now + time_for(learner, 1);
}

/* What a receiver that saves up its pauses allows. One that does not, allows more. */
static double measured(const struct learner *learner, weir_time now)
{
    return learner->passed / to_seconds(MAX(now - learner->began, 1));
}

static bool is_climbing(const struct learner *learner)
{
    return learner->driven >= learner->patience;
}

static double find_edge(const struct learner *learner, weir_time now)
{
    double borne = to_seconds(MAX(now - learner->resumed, 1));
    double unpaused = learner->passed / borne;
    double edge = sqrt(measured(learner, now) * fmin(unpaused, learner->rate));
    if (is_climbing(learner)) {
        /* The pace passed the limit a while ago, and has since used up the receiver's burst. */
        double overshoot = pow(1 + sqrt(steepness(learner) * TYPICAL_BURST / 2), 2);
        edge = fmax(edge, fmin(learner->rate / overshoot, 2 * unpaused));
    } else if (borne > NEAR_MISS) {
        edge = fmax(edge, learner->rate * borne / (borne + 1.5 * TYPICAL_BURST));
    }
    return fmin(edge, learner->rate);
}

/* A receiver with a limit does not go on refusing a pace far under what it has just let in. */
static bool is_futile(struct learner *learner, weir_time now)
{
    struct learner_streak *streak = &learner->streak;
    bool recovered = is_climbing(learner) && FUTILE_FALL * learner->rate > streak->best;
    if (recovered || learner->probes >= PROBES_OF_A_WINDOW) {
        *streak = (struct learner_streak){0};
        return false;
    }
    if (streak->rounds++ == 0) {
        return false; /* it may have straddled a fall of the limit */
    }
    streak->passed += learner->passed;
    streak->refusals += learner->refusals;
    streak->seconds += to_seconds(now - learner->began);
    if (streak->passed >= SHORTEST_ROUND) {
        streak->best = fmax(streak->best, streak->passed / streak->seconds);
    }
    return learner->rate < FUTILE_FALL * streak->best;
}

static void end_round(struct learner *learner, weir_time now)
{
    double edge = find_edge(learner, now);
    learner->noise *= NOISE_MEMORY;
    if (is_futile(learner, now)) {
        learner->noise = fmin(learner->streak.refusals / learner->streak.passed, MOST_NOISE);
        begin_round(learner, learner->streak.best * REBOUND, 0, now);
        learner->streak = (struct learner_streak){0};
        return;
    }
    double calls = PATIENCE_MESSAGES * MIN(learner->refusals, MOST_REFUSALS_COUNTED) / edge;
    double pauses = PATIENCE_PAUSES * to_seconds(learner->resumed - learner->began);
    double patience = fmin(fmax(PATIENCE_SECONDS, fmax(calls, pauses)), MOST_PATIENCE_SECONDS);
    /* An edge far under the pace that was refused is a rough measure, and is tried sooner. */
    begin_round(learner, edge, patience * edge / learner->rate, now);
}

static bool is_round_over(const struct learner *learner, weir_time now)
{
    double by_chance = learner->noise * (2 * learner->passed + NOISE_ALLOWANCE);
    bool is_measure = learner->passed >= SHORTEST_ROUND ||
                      (learner->passed > 0 && now - learner->began >= SHORTEST_ROUND_TIME);
    return is_measure && learner->refusals > by_chance;
}

void learner_refused(struct learner *learner, weir_time now, weir_time started_at)
{
    if (learner->rate == 0) {
        turn_second(learner, now);
        double recent = fmax(learner->this_second, learner->last_second);
        begin_round(learner, fmax(recent, FIRST_RATE), 0, now);
    } else if (started_at > learner->began) {
        learner->passed--;
        learner->refusals++;
        learner->probes += learner->passed <= 0;
        if (is_round_over(learner, now)) {
            end_round(learner, now);
        }
    }
}

double learner_rate(const struct learner *learner)
{
    return learner->rate > 0 ? learner->rate : -1;
}
