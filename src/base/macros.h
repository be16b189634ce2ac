/* The few macros and sums that all of Weir uses. */
#ifndef WEIR_BASE_MACROS_H
#define WEIR_BASE_MACROS_H

#include <sys/param.h> /* MIN and MAX, which evaluate an argument twice */
#include <weir/types.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_at, arguments_at)                                                       \
    __attribute__((format(printf, format_at, arguments_at)))

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

/* The time that never comes. */
#define NEVER WEIR_FOREVER

/* Adds without overflow: anything plus WEIR_FOREVER is NEVER. */
static inline weir_time time_after(weir_time time, weir_duration duration)
{
    weir_time sum;
    bool overflows = __builtin_add_overflow(time, duration, &sum);
    return overflows || duration == WEIR_FOREVER ? NEVER : sum;
}

static inline double to_seconds(weir_duration duration)
{
    return (double)duration / 1e9;
}

#endif
