#include "store/lock_layout.h"

/* A consumer's region holds a byte each for its retry, its waiting messages and its results, then
 * its slots, then a byte for each segment. */
#define REGION_BITS 24
#define SLOT_SIZE ((lock_place)1 << 15)
#define FIRST_SEGMENT (SLOT_SIZE * (MAX_MEMBERS + 1))
#define SEGMENT_PLACES (((lock_place)1 << REGION_BITS) - FIRST_SEGMENT)

static lock_place region_of(int64_t consumer)
{
    return (lock_place)(((uint64_t)consumer >> (REGION_BITS + 2)) + 1) << REGION_BITS;
}

lock_place lock_of_retry(int64_t consumer)
{
    return region_of(consumer);
}

lock_place lock_of_waiting(int64_t consumer)
{
    return region_of(consumer) + 2;
}

lock_place lock_of_results(int64_t consumer)
{
    return region_of(consumer) + 4;
}

lock_place lock_of_segment(int64_t consumer, uint32_t segment)
{
    return region_of(consumer) + FIRST_SEGMENT + segment % SEGMENT_PLACES;
}

static lock_place place_of_slot(int64_t consumer, uint32_t slot)
{
    return region_of(consumer) + SLOT_SIZE * (slot + 1);
}

bool lock_take_slot(int file, int64_t consumer, uint32_t slot, uint32_t max_segments)
{
    /* It stops short of the next slot: the system would join two locks that touch. */
    lock_place size = MIN((lock_place)max_segments + 1, SLOT_SIZE - 1);
    return lock_take_range(file, place_of_slot(consumer, slot), size);
}

bool lock_read_slot(int file, int64_t consumer, uint32_t slot, uint32_t *max_segments)
{
    lock_place size = lock_size_at(file, place_of_slot(consumer, slot));
    *max_segments = (uint32_t)(size - 1);
    return size > 0;
}
