/* A steady speed from a count that is read now and then, however seldom it moves. */
#ifndef WEIR_CLI_PACE_H
#define WEIR_CLI_PACE_H

#include <stddef.h>

#define PACE_READINGS 32

/* A zeroed one has had no reading. Times are in seconds. */
struct pace {
    struct reading {
        double at, count;
    } readings[PACE_READINGS]; /* the first, and those at which it had moved */
    size_t taken;
    double now;
};

/* `cycle` is the period of a quota, within which the count moves by leaps; or 0. */
void pace_note(struct pace *pace, double now, double count, double cycle);
/* A second. NAN while that is not known. */
double pace_speed(const struct pace *pace, double cycle);

#endif
