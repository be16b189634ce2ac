#include "store/lock_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A consumer's region holds its retry's byte, then its seats, then a byte for each segment. */
#define REGION_BITS 24
#define SEAT_SIZE ((lock_place)1 << 15)
#define FIRST_SEGMENT (SEAT_SIZE * (MOST_MEMBERS + 1))
#define SEGMENT_PLACES (((lock_place)1 << REGION_BITS) - FIRST_SEGMENT)

_Static_assert(sizeof(off_t) == 8, "locks lie far beyond 4 GiB");

static lock_place region_of(int64_t consumer)
{
    return (lock_place)(((uint64_t)consumer >> (REGION_BITS + 2)) + 1) << REGION_BITS;
}

lock_place lock_of_retry(int64_t consumer)
{
    return region_of(consumer);
}

lock_place lock_of_segment(int64_t consumer, uint32_t segment)
{
    return region_of(consumer) + FIRST_SEGMENT + segment % SEGMENT_PLACES;
}

int lock_file_open(const char *database_path, bool create)
{
    /* All who reach the database by different links must meet in one file. */
    char real[PATH_MAX];
    char path[PATH_MAX + sizeof "-weir"];
    struct stat about;
    if (!realpath(database_path, real) || stat(real, &about) != 0) {
        return -1;
    }
    snprintf(path, sizeof path, "%s-weir", real);
    int file = create ? open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
    if (file < 0) {
        return create && errno != EEXIST ? -1
                                         : open(path, (create ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    }
    /* Whoever may use the database must be able to use this, even if root was here first. */
    if (fchmod(file, about.st_mode & 0666) != 0 || fchown(file, about.st_uid, about.st_gid) != 0) {
        errno = 0; /* it still serves this user */
    }
    return file;
}

static bool set(int file, short type, lock_place place, lock_place size)
{
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = place, .l_len = size};
    return fcntl(file, F_OFD_SETLK, &lock) == 0;
}

/* The size of another's lock on that byte, or 0. */
static lock_place size_at(int file, lock_place place)
{
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = place, .l_len = 1};
    return fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_len : 0;
}

bool lock_take(int file, lock_place place)
{
    return set(file, F_WRLCK, place, 1);
}

bool lock_share(int file, lock_place place)
{
    return set(file, F_RDLCK, place, 1);
}

void lock_drop(int file, lock_place place)
{
    set(file, F_UNLCK, place, 1);
}

bool lock_is_taken(int file, lock_place place)
{
    return size_at(file, place) > 0;
}

static lock_place place_of_seat(int64_t consumer, uint32_t seat)
{
    return region_of(consumer) + SEAT_SIZE * (seat + 1);
}

bool lock_take_seat(int file, int64_t consumer, uint32_t seat, uint32_t max_segments)
{
    /* It stops short of the next seat: the system would join two locks that touch. */
    lock_place size = MIN((lock_place)max_segments + 1, SEAT_SIZE - 1);
    return set(file, F_WRLCK, place_of_seat(consumer, seat), size);
}

bool lock_read_seat(int file, int64_t consumer, uint32_t seat, uint32_t *max_segments)
{
    lock_place size = size_at(file, place_of_seat(consumer, seat));
    *max_segments = (uint32_t)(size - 1);
    return size > 0;
}
