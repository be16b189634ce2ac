#include "runtime/descriptors.h"

#include <assert.h>
#include <pthread.h>
#include <sys/resource.h>

#include "base/macros.h"

/* For a consumer's loop, store and source. An eighth of the limit is kept besides, for polls, name
 * look-ups and the rest of the program. */
#define KEPT_PER_CONSUMER 32

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static uint64_t consumers, total_wanted;

void descriptors_join(uint64_t wanted)
{
    pthread_mutex_lock(&mutex);
    consumers++;
    total_wanted += wanted;
    pthread_mutex_unlock(&mutex);
}

void descriptors_leave(uint64_t wanted)
{
    pthread_mutex_lock(&mutex);
    assert(consumers > 0 && total_wanted >= wanted);
    consumers--;
    total_wanted -= wanted;
    pthread_mutex_unlock(&mutex);
}

uint64_t descriptors_share(uint64_t wanted)
{
    struct rlimit files = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &files);
    uint64_t limit = MIN(files.rlim_cur, UINT32_MAX);

    pthread_mutex_lock(&mutex);
    assert(consumers > 0 && total_wanted >= wanted);
    uint64_t kept = limit / 8 + consumers * KEPT_PER_CONSUMER;
    uint64_t available = limit - MIN(kept, limit);
    uint64_t share = total_wanted > available ? available * wanted / total_wanted
                                              : wanted + (available - total_wanted) / consumers;
    pthread_mutex_unlock(&mutex);
    return share;
}
