/* acquire_loop THREADS COUNT: prints the nanoseconds that a granted acquire takes each thread, at
 * the best of several rounds. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include <weir/limiter.h>

#include "io/clock.h"

enum { ROUNDS = 5, MAX_THREADS = 8 };

static long count;

static void *acquire(void *limiter)
{
    for (long i = 0; i < count; i++) {
        if (weir_limiter_acquire(limiter, 1, 0, NULL, NULL) != WEIR_OK) {
            abort();
        }
    }
    return NULL;
}

int main(int argc, char **argv)
{
    long threads = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
    weir_limiter *limiter;
    if (threads < 1 || threads > MAX_THREADS ||
        weir_limiter_new(&limiter, "1000000000/s", NULL) != WEIR_OK) {
        return 2;
    }
    count = strtol(argv[2], NULL, 10);
    weir_duration best = WEIR_FOREVER;
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t ids[MAX_THREADS];
        weir_time began = clock_now();
        for (long i = 0; i < threads; i++) {
            if (pthread_create(&ids[i], NULL, acquire, limiter) != 0) {
                abort();
            }
        }
        for (long i = 0; i < threads; i++) {
            pthread_join(ids[i], NULL);
        }
        weir_duration took = clock_now() - began;
        best = MIN(best, took);
    }
    printf("%.2f\n", (double)best / (double)count);
    weir_limiter_unref(limiter);
    return 0;
}
