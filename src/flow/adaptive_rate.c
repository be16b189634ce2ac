#include "flow/adaptive_rate.h"

#include <math.h>

#define FIRST_RATE 10.0 /* at least */
#define MIN_RATE (1.0 / 60)
#define MAX_RATE 1e9
/* A start may make up for a timer that was this late. */
#define SLACK WEIR_MILLIS(5)
/* Beyond this, time with nothing to send is left out of a round: it says nothing of the limit. */
#define LULL WEIR_MILLIS(250)

/* A round needs this many messages or this much time to be a measure. */
#define MIN_ROUND 10
#define MIN_ROUND_TIME WEIR_SECONDS(1)

/* The edge is tried again once a refusal there is cheap, in calls and in time paused. */
#define RECOVERY_SECONDS 2.0
#define RECOVERY_MESSAGES 40.0 /* for each refusal */
#define MAX_REFUSALS_COUNTED 4
#define RECOVERY_PAUSES 20.0
#define MAX_RECOVERY_SECONDS 120.0

#define MARGIN 0.04
#define FASTEST_DOUBLING 0.25 /* seconds */
#define MAX_STEP 0.25         /* of the rate, for one message */
/* A pace that was borne this long was not far over the limit. */
#define NEAR_MISS 0.7     /* seconds */
#define TYPICAL_BURST 0.1 /* seconds' worth */

/* If refusals go on while the pace falls this far, they are not about the rate. Those of a closed
 * window come in a row, and are never taken for that. */
#define FUTILE_FALL 0.75
#define PROBES_OF_A_WINDOW 2
#define REBOUND 2.0
#define MAX_NOISE 0.5
#define NOISE_ALLOWANCE 50 /* calls' worth, since chance is uneven */
#define NOISE_MEMORY 0.6   /* from one round to the next */

bool adaptive_rate_allows(struct adaptive_rate *self, weir_time now, weir_time *retry_at)
{
    if (self->rate == 0 || now >= self->due) {
        return true;
    }
    *retry_at = MIN(*retry_at, self->due);
    return false;
}

static weir_duration time_for(const struct adaptive_rate *self, double messages)
{
    return (weir_duration)(messages * 1e9 / self->rate);
}

/* The limit has lifted when a rate far over the edge goes mostly unused. */
static void roll_second(struct adaptive_rate *self, weir_time now)
{
    if (now < self->second_ends) {
        return;
    }
    bool follows = now < self->second_ends + WEIR_SECONDS(1);
    self->last_second = follows ? self->this_second : 0;
    if (self->rate > 2 * self->edge && self->used < 0.5) {
        self->rate = 0;
    }
    self->this_second = self->used = 0;
    self->second_ends = now + WEIR_SECONDS(1);
}

void adaptive_rate_started(struct adaptive_rate *self, weir_time now, uint32_t messages)
{
    roll_second(self, now);
    self->this_second += messages;
    if (self->rate == 0) {
        return;
    }
    self->used += messages / self->rate;
    weir_duration late = now - self->due;
    self->due = (late > SLACK ? now : self->due) + time_for(self, messages);
    if (self->passed <= 0) {
        self->resumed = now;
    } else if (late > LULL) {
        self->began += late - LULL;
        self->resumed += late - LULL;
    }
    self->passed += messages;
}

/* How fast the rate's logarithm grows, a second. */
static double steepness(const struct adaptive_rate *self)
{
    double steepest = M_LN2 / FASTEST_DOUBLING;
    if (self->recovery == 0) {
        return steepest;
    }
    double progress = self->driven / self->recovery;
    return fmin((MARGIN + 0.25 * pow(progress, 5)) / self->recovery, steepest);
}

void adaptive_rate_accepted(struct adaptive_rate *self, uint32_t messages)
{
    if (self->rate == 0) {
        return;
    }
    double seconds = messages / self->rate;
    self->driven += seconds;
    self->rate *= 1 + fmin(steepness(self) * seconds, MAX_STEP * messages);
    self->rate = fmin(self->rate, MAX_RATE);
}

static void begin_round(struct adaptive_rate *self, double edge, double recovery, weir_time now)
{
    self->edge = fmax(edge, MIN_RATE);
    self->rate = self->edge * (1 - MARGIN);
    self->recovery = recovery;
    self->passed = self->driven = 0;
    self->refusals = self->probes = 0;
    self->used = 1;
    self->began = self->resumed = now;
    self->due = now + time_for(self, 1);
}

/* What a receiver that saves up its pauses allows. One that does not, allows more. */
static double measured(const struct adaptive_rate *self, weir_time now)
{
    return self->passed / to_seconds(MAX(now - self->began, 1));
}

static bool is_climbing(const struct adaptive_rate *self)
{
    return self->driven >= self->recovery;
}

static double find_edge(const struct adaptive_rate *self, weir_time now)
{
    double borne = to_seconds(MAX(now - self->resumed, 1));
    double unpaused = self->passed / borne;
    double edge = sqrt(measured(self, now) * fmin(unpaused, self->rate));
    if (is_climbing(self)) {
        /* The pace passed the limit a while ago, and has since used up the receiver's burst. */
        double overshoot = pow(1 + sqrt(steepness(self) * TYPICAL_BURST / 2), 2);
        edge = fmax(edge, fmin(self->rate / overshoot, 2 * unpaused));
    } else if (borne > NEAR_MISS) {
        edge = fmax(edge, self->rate * borne / (borne + 1.5 * TYPICAL_BURST));
    }
    return fmin(edge, self->rate);
}

/* A receiver with a limit does not go on refusing a pace far under what it has just let in. */
static bool is_futile(struct adaptive_rate *self, weir_time now)
{
    struct adaptive_rate_streak *streak = &self->streak;
    bool recovered = is_climbing(self) && FUTILE_FALL * self->rate > streak->best;
    if (recovered || self->probes >= PROBES_OF_A_WINDOW) {
        *streak = (struct adaptive_rate_streak){0};
        return false;
    }
    if (streak->rounds++ == 0) {
        return false; /* it may have straddled a fall of the limit */
    }
    streak->passed += self->passed;
    streak->refusals += self->refusals;
    streak->seconds += to_seconds(now - self->began);
    if (streak->passed >= MIN_ROUND) {
        streak->best = fmax(streak->best, streak->passed / streak->seconds);
    }
    return self->rate < FUTILE_FALL * streak->best;
}

static void end_round(struct adaptive_rate *self, weir_time now)
{
    double edge = find_edge(self, now);
    self->noise *= NOISE_MEMORY;
    if (is_futile(self, now)) {
        self->noise = fmin(self->streak.refusals / self->streak.passed, MAX_NOISE);
        begin_round(self, self->streak.best * REBOUND, 0, now);
        self->streak = (struct adaptive_rate_streak){0};
        return;
    }
    double calls = RECOVERY_MESSAGES * MIN(self->refusals, MAX_REFUSALS_COUNTED) / edge;
    double pauses = RECOVERY_PAUSES * to_seconds(self->resumed - self->began);
    double recovery = fmin(fmax(RECOVERY_SECONDS, fmax(calls, pauses)), MAX_RECOVERY_SECONDS);
    /* An edge far under the pace that was refused is a rough measure, and is tried sooner. */
    begin_round(self, edge, recovery * edge / self->rate, now);
}

static bool is_round_over(const struct adaptive_rate *self, weir_time now)
{
    double by_chance = self->noise * (2 * self->passed + NOISE_ALLOWANCE);
    bool is_measure =
        self->passed >= MIN_ROUND || (self->passed > 0 && now - self->began >= MIN_ROUND_TIME);
    return is_measure && self->refusals > by_chance;
}

void adaptive_rate_refused(struct adaptive_rate *self, weir_time now, weir_time started_at)
{
    if (self->rate == 0) {
        roll_second(self, now);
        double recent = fmax(self->this_second, self->last_second);
        begin_round(self, fmax(recent, FIRST_RATE), 0, now);
    } else if (started_at > self->began) {
        self->passed--;
        self->refusals++;
        if (self->passed <= 0) {
            self->probes++;
        }
        if (is_round_over(self, now)) {
            end_round(self, now);
        }
    }
}

double adaptive_rate_limit(const struct adaptive_rate *self)
{
    return self->rate > 0 ? self->rate : -1;
}
