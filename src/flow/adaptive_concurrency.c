#include "flow/adaptive_concurrency.h"

#include <math.h>

#define FIRST_LIMIT 4
#define TARGET 1.4 /* times the unloaded latency */
#define ROUNDS_BETWEEN_PROBES 15

/* A round is long enough for its mean to be good to about this much. */
#define PRECISION 0.09
#define MIN_ROUND 8
#define MAX_ROUND 500
#define MIN_ROUND_TIME WEIR_MILLIS(10)

#define OVERLOAD_CUT 0.8
#define WARY_ROUNDS 10
#define WARY_GROWTH 1.03

uint32_t adaptive_concurrency_limit(const struct adaptive_concurrency *self)
{
    return self->limit > 0 ? (uint32_t)(self->limit + 0.5) : FIRST_LIMIT;
}

static void begin_round(struct adaptive_concurrency *self, double limit, uint32_t running)
{
    self->limit = fmin(fmax(limit, 1), MAX_ADAPTIVE_CONCURRENCY);
    self->round =
        (struct latency_round){.settling = MAX(running, adaptive_concurrency_limit(self))};
}

static bool is_starting(const struct adaptive_concurrency *self)
{
    return self->loaded.limit == 0;
}

/* A queue adds the same to quick and slow deliveries, which moves the geometric mean the more, the
 * more they differ. */
static double target(const struct adaptive_concurrency *self)
{
    return TARGET * (1 + 0.4 * fmin(self->spread, 1));
}

/* These three return the next limit. */

static double probe(struct adaptive_concurrency *self, struct latency_measure measure)
{
    self->probing = true;
    self->since_probe = 0;
    self->loaded = measure;
    return floor(measure.limit / 2);
}

static double end_probe(struct adaptive_concurrency *self, struct latency_measure measure)
{
    double latency = measure.latency;
    bool may_still_queue = measure.throughput > 0.85 * self->loaded.throughput &&
                           latency < 0.75 * self->loaded.latency;
    if (may_still_queue && measure.limit > 1) {
        return probe(self, measure);
    }
    self->probing = false;
    /* A rise may only mean that the receiver changed between the two rounds. */
    self->sure = latency < 1.25 * self->unloaded;
    self->unloaded = latency;
    double scale = fmin(target(self) * latency / self->loaded.latency, 1);
    return fmax(self->loaded.limit * scale, adaptive_concurrency_limit(self) * TARGET);
}

static double next_limit(struct adaptive_concurrency *self, struct latency_measure measure)
{
    double latency = measure.latency;
    double limit = self->limit > 0 ? self->limit : FIRST_LIMIT;
    if (self->probing) {
        return end_probe(self, measure);
    }
    if (self->unloaded == 0 || adaptive_concurrency_limit(self) == 1 ||
        self->round.peak <= limit / 2) {
        self->unloaded = latency;
    } else if (latency < 0.7 * self->unloaded) {
        self->unloaded = latency;
        self->sure = false;
    }
    if (self->round.peak < 0.8 * adaptive_concurrency_limit(self)) {
        return limit; /* something else holds deliveries back */
    }
    double scale = fmin(target(self) * self->unloaded / latency, TARGET);
    bool has_room = scale > 1.2;
    bool due = !has_room && (!self->sure || ++self->since_probe > ROUNDS_BETWEEN_PROBES);
    if (adaptive_concurrency_limit(self) > 1 && (due || scale < 0.55)) {
        return probe(self, measure);
    }
    if (is_starting(self) && has_room) {
        scale = 2;
    } else if (scale < 1.3) {
        scale = sqrt(scale); /* the geometric mean may react more than in proportion */
    }
    if (self->wary > 0) {
        self->wary--;
        scale = fmin(scale, WARY_GROWTH);
    }
    return limit * scale;
}

static double spread_of(const struct latency_round *round)
{
    return round->squares / round->count - pow(round->sum / round->count, 2);
}

static bool is_complete(const struct adaptive_concurrency *self, weir_time now)
{
    const struct latency_round *round = &self->round;
    /* Those who stood in one queue are hardly more than one sample. */
    uint32_t generations = is_starting(self) ? 1 : 3;
    if (round->count < generations * MAX(MIN_ROUND, round->peak) ||
        now - round->began < MIN_ROUND_TIME) {
        return false;
    }
    /* A short round may have missed the rare slow deliveries that earlier ones met. */
    double spread = fmax(spread_of(round), self->spread);
    double precision = is_starting(self) ? 2 * PRECISION : PRECISION;
    return round->count >= fmin(spread / (precision * precision), MAX_ROUND);
}

void adaptive_concurrency_sample(struct adaptive_concurrency *self, weir_time now,
                                 weir_time started_at, uint32_t running, bool overloaded)
{
    struct latency_round *round = &self->round;
    if (overloaded) {
        if (started_at > self->cut_at && running > adaptive_concurrency_limit(self) / 2) {
            self->cut_at = now;
            self->wary = WARY_ROUNDS;
            self->probing = false;
            begin_round(self, MIN(running, adaptive_concurrency_limit(self)) * OVERLOAD_CUT,
                        running);
        }
        return;
    }
    if (round->settling > 0) {
        round->settling--;
        return;
    }
    double logarithm = log(to_seconds(MAX(now - started_at, 1)));
    round->began = round->count == 0 ? now : round->began;
    round->count++;
    round->peak = MAX(round->peak, running);
    round->sum += logarithm;
    round->squares += logarithm * logarithm;
    if (is_complete(self, now)) {
        self->spread = fmax(spread_of(round), 0.9 * self->spread);
        struct latency_measure measure = {adaptive_concurrency_limit(self),
                                          exp(round->sum / round->count),
                                          round->count / to_seconds(now - round->began)};
        begin_round(self, next_limit(self, measure), running);
    }
}
