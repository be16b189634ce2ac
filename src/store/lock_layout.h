/* Where a consumer's locks lie in the file beside a SQLite store. This is part of the stored
 * format. */
#ifndef WEIR_STORE_LOCK_LAYOUT_H
#define WEIR_STORE_LOCK_LAYOUT_H

#include "client/sql/lock_file.h"

#define MAX_MEMBERS 256

lock_place lock_of_retry(int64_t consumer);
/* Shared by the processes that may lease waiting messages. */
lock_place lock_of_waiting(int64_t consumer);
lock_place lock_of_results(int64_t consumer);
lock_place lock_of_segment(int64_t consumer, uint32_t segment);

/* A member's lock is in one of MAX_MEMBERS slots, and its length tells its `max-segments`. */
bool lock_take_slot(int file, int64_t consumer, uint32_t slot, uint32_t max_segments);
bool lock_read_slot(int file, int64_t consumer, uint32_t slot, uint32_t *max_segments);

#endif
