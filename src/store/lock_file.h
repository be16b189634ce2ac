/* Locks on the bytes of an empty file beside a SQLite store. Each belongs to the descriptor that
 * took it, so it ends with its process, however that ends. None of these calls waits. */
#ifndef WEIR_STORE_LOCK_FILE_H
#define WEIR_STORE_LOCK_FILE_H

#include "base/macros.h"

#define MOST_MEMBERS 256

/* A place in the file. The layout is part of the stored format. */
typedef int64_t lock_place;

#define LOCK_TURNSTILE ((lock_place)0)
lock_place lock_of_retry(int64_t consumer);
lock_place lock_of_segment(int64_t consumer, uint32_t segment);

/* A descriptor, or -1 with errno set. Without `create` it can only look at locks. */
int lock_file_open(const char *database_path, bool create);

/* False if another descriptor has it, or with errno set to neither EAGAIN nor EACCES. */
bool lock_take(int file, lock_place place);
/* Takes it alongside any others who share it. */
bool lock_share(int file, lock_place place);
void lock_drop(int file, lock_place place);
/* By another descriptor. */
bool lock_is_taken(int file, lock_place place);

/* A member's lock is in one of MOST_MEMBERS seats, and its length tells its `max-segments`. */
bool lock_take_seat(int file, int64_t consumer, uint32_t seat, uint32_t max_segments);
bool lock_read_seat(int file, int64_t consumer, uint32_t seat, uint32_t *max_segments);

#endif
