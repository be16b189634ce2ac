/* It measures from one move of the count to another. So at 20 a minute it reads 20 a minute, where
 * a fixed window of a few seconds would read now nothing, and now twice that. */
#include "pace.h"

#include <math.h>
#include <stdbool.h>
#include <sys/param.h>

#define MIN_SPAN 5.0
#define MIN_MOVES 20.0
#define READINGS_PER_SPAN 16
#define MIN_STANDSTILL 3.0

static size_t place_of(const struct pace *pace, size_t age)
{
    return (pace->taken - 1 - age) % PACE_READINGS;
}

static struct reading reading_of(const struct pace *pace, size_t age)
{
    return pace->readings[place_of(pace, age)];
}

void pace_note(struct pace *pace, double now, double count, double cycle)
{
    pace->now = now;
    if (pace->taken > 0 && count == reading_of(pace, 0).count) {
        return;
    }
    double spacing = fmax(MIN_SPAN, cycle) / READINGS_PER_SPAN;
    if (pace->taken < 3 || reading_of(pace, 0).at - reading_of(pace, 1).at >= spacing) {
        pace->taken++;
    }
    pace->readings[place_of(pace, 0)] = (struct reading){now, count};
}

double pace_speed(const struct pace *pace, double cycle)
{
    if (pace->taken < 2) {
        return pace->taken == 1 && pace->now - reading_of(pace, 0).at >= MIN_SPAN ? 0 : NAN;
    }
    /* The first reading is at no move. */
    size_t oldest = pace->taken > 2 ? MIN(pace->taken - 2, PACE_READINGS - 1) : 1;
    struct reading last = reading_of(pace, 0);
    struct reading first = last;
    size_t steps = 0;
    while (steps < oldest && (last.at - first.at < fmax(MIN_SPAN, cycle) ||
                              fabs(last.count - first.count) < MIN_MOVES)) {
        first = reading_of(pace, ++steps);
    }
    double span = last.at - first.at;
    double moved = last.count - first.count;
    double silence = pace->now - last.at - cycle;
    bool early = pace->taken == 2 && fabs(moved) < 3;
    if (early) {
        return pace->now - first.at >= MIN_SPAN ? moved / (pace->now - first.at) : NAN;
    }
    if (silence > fmax(4 * span / (double)steps, MIN_STANDSTILL)) {
        return 0;
    }
    return moved / (silence > 2 * span / (double)steps + 1 ? pace->now - first.at : span);
}
