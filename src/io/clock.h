/* The two clocks. The core reads neither. */
#ifndef WEIR_IO_CLOCK_H
#define WEIR_IO_CLOCK_H

#include <time.h>

#include "base/macros.h"

static inline weir_time clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return WEIR_SECONDS(now.tv_sec) + now.tv_nsec;
}

/* Milliseconds since 1970. Only for what other systems read: never for a deadline. */
static inline int64_t clock_wall_millis(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

#endif
