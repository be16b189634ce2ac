/* The monotonic clock. */
#ifndef WEIR_CLI_CLOCK_H
#define WEIR_CLI_CLOCK_H

#include <time.h>
#include <weir/types.h>

static inline weir_time clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return WEIR_SECONDS(now.tv_sec) + now.tv_nsec;
}

static inline double clock_wall_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

#endif
