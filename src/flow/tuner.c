#include "flow/tuner.h"

#include <math.h>

#define FIRST_LIMIT 4
#define TARGET 1.4 /* times the unloaded latency */
#define ROUNDS_BETWEEN_PROBES 15

/* A round is long enough for its mean to be good to about this much. */
#define PRECISION 0.09
#define SHORTEST_ROUND 8
#define LONGEST_ROUND 500
#define SHORTEST_ROUND_TIME WEIR_MILLIS(10)

#define OVERLOAD_CUT 0.8
#define WARY_ROUNDS 10
#define WARY_GROWTH 1.03

uint32_t tuner_limit(const struct tuner *tuner)
{
    return tuner->limit > 0 ? (uint32_t)(tuner->limit + 0.5) : FIRST_LIMIT;
}

static void begin_round(struct tuner *tuner, double limit, uint32_t running)
{
    tuner->limit = fmin(fmax(limit, 1), TUNER_MOST);
    tuner->round = (struct tuner_round){.settling = MAX(running, tuner_limit(tuner))};
}

static bool is_starting(const struct tuner *tuner)
{
    return tuner->loaded.limit == 0;
}

/* A queue adds the same to quick and slow deliveries, which moves the geometric mean the more, the
 * more they differ. */
static double target(const struct tuner *tuner)
{
    return TARGET * (1 + 0.4 * fmin(tuner->spread, 1));
}

/* These three return the next limit. */

static double probe(struct tuner *tuner, struct tuner_measure measure)
{
    tuner->probing = true;
    tuner->since_probe = 0;
    tuner->loaded = measure;
    return floor(measure.limit / 2);
}

static double end_probe(struct tuner *tuner, struct tuner_measure measure)
{
    double latency = measure.latency;
    bool may_still_queue = measure.throughput > 0.85 * tuner->loaded.throughput &&
                           latency < 0.75 * tuner->loaded.latency;
    if (may_still_queue && measure.limit > 1) {
        return probe(tuner, measure);
    }
    tuner->probing = false;
    /* A rise may only mean that the receiver changed between the two rounds. */
    tuner->sure = latency < 1.25 * tuner->unloaded;
    tuner->unloaded = latency;
    double scale = fmin(target(tuner) * latency / tuner->loaded.latency, 1);
    return fmax(tuner->loaded.limit * scale, tuner_limit(tuner) * TARGET);
}

static double next_limit(struct tuner *tuner, struct tuner_measure measure)
{
    double latency = measure.latency;
    double limit = tuner->limit > 0 ? tuner->limit : FIRST_LIMIT;
    if (tuner->probing) {
        return end_probe(tuner, measure);
    }
    if (tuner->unloaded == 0 || tuner_limit(tuner) == 1 || tuner->round.peak <= limit / 2) {
        tuner->unloaded = latency;
    } else if (latency < 0.7 * tuner->unloaded) {
        tuner->unloaded = latency;
        tuner->sure = false;
    }
    if (tuner->round.peak < 0.8 * tuner_limit(tuner)) {
        return limit; /* something else holds deliveries back */
    }
    double scale = fmin(target(tuner) * tuner->unloaded / latency, TARGET);
    bool has_room = scale > 1.2;
    bool due = !has_room && (!tuner->sure || ++tuner->since_probe > ROUNDS_BETWEEN_PROBES);
    if (tuner_limit(tuner) > 1 && (due || scale < 0.55)) {
        return probe(tuner, measure);
    }
    if (is_starting(tuner) && has_room) {
        scale = 2;
    } else if (scale < 1.3) {
        scale = sqrt(scale); /* the geometric mean may react more than in proportion */
    }
    if (tuner->wary > 0) {
        tuner->wary--;
        scale = fmin(scale, WARY_GROWTH);
    }
    return limit * scale;
}

static double spread_of(const struct tuner_round *round)
{
    return round->squares / round->count - pow(round->sum / round->count, 2);
}

static bool is_complete(const struct tuner *tuner, weir_time now)
{
    const struct tuner_round *round = &tuner->round;
    /* Those who stood in one queue are hardly more than one sample. */
    uint32_t generations = is_starting(tuner) ? 1 : 3;
    if (round->count < generations * MAX(SHORTEST_ROUND, round->peak) ||
        now - round->began < SHORTEST_ROUND_TIME) {
        return false;
    }
    /* A short round may have missed the rare slow deliveries that earlier ones met. */
    double spread = fmax(spread_of(round), tuner->spread);
    double precision = is_starting(tuner) ? 2 * PRECISION : PRECISION;
    return round->count >= fmin(spread / (precision * precision), LONGEST_ROUND);
}

void tuner_sample(struct tuner *tuner, weir_time now, weir_time started_at, uint32_t running,
                  bool overloaded)
{
    struct tuner_round *round = &tuner->round;
    if (overloaded) {
        if (started_at > tuner->cut_at && running > tuner_limit(tuner) / 2) {
            tuner->cut_at = now;
            tuner->wary = WARY_ROUNDS;
            tuner->probing = false;
            begin_round(tuner, MIN(running, tuner_limit(tuner)) * OVERLOAD_CUT, running);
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
    if (is_complete(tuner, now)) {
        tuner->spread = fmax(spread_of(round), 0.9 * tuner->spread);
        struct tuner_measure measure = {tuner_limit(tuner), exp(round->sum / round->count),
                                        round->count / to_seconds(now - round->began)};
        begin_round(tuner, next_limit(tuner, measure), running);
    }
}
