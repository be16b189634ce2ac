#include "output.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "events.h"

#define WRITE_TIMEOUT_SECONDS 1

/* The descriptor is shared with other processes, so it stays in blocking mode, and this thread does
 * the waiting. It runs until the process ends. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool started;
    bool blocked; /* nobody waits for `data` to be written any more */
    int fd;
    size_t size; /* 0 once it is written */
    char data[MAX_OUTPUT_SIZE];
} writer = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

int output_error(void)
{
    static int code;
    if (code == 0 && ferror(stdout)) {
        code = errno;
    }
    return code;
}

/* Whoever shares the descriptor may have made it non-blocking. */
static void write_all(int fd, const char *data, size_t size)
{
    while (size > 0) {
        ssize_t written = write(fd, data, size);
        if (written >= 0) {
            data += written;
            size -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return;
        }
    }
}

static void *keep_writing(void *unused)
{
    pthread_mutex_lock(&writer.lock);
    for (;;) {
        while (writer.size == 0) {
            pthread_cond_wait(&writer.changed, &writer.lock);
        }
        pthread_mutex_unlock(&writer.lock);
        write_all(writer.fd, writer.data, writer.size);
        pthread_mutex_lock(&writer.lock);
        writer.size = 0;
        writer.blocked = false;
        pthread_cond_broadcast(&writer.changed);
    }
    return unused;
}

static bool start_writer(void)
{
    pthread_t thread;
    weir_error ignored;
    if (!writer.started && events_start_thread(&thread, keep_writing, NULL, &ignored) == WEIR_OK) {
        pthread_detach(thread);
        writer.started = true;
    }
    return writer.started;
}

static void hand_to_writer(int fd, const char *data, size_t size)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += WRITE_TIMEOUT_SECONDS;
    pthread_mutex_lock(&writer.lock);
    writer.fd = fd;
    writer.size = size;
    memcpy(writer.data, data, size);
    pthread_cond_broadcast(&writer.changed);
    while (writer.size > 0 &&
           pthread_cond_clockwait(&writer.changed, &writer.lock, CLOCK_MONOTONIC, &deadline) == 0) {
    }
    writer.blocked = writer.size > 0;
    pthread_mutex_unlock(&writer.lock);
}

bool output_write(int fd, const char *data, size_t size)
{
    assert(size <= MAX_OUTPUT_SIZE);
    if (output_is_blocked()) {
        return false;
    }
    struct stat file;
    bool has_reader = fstat(fd, &file) == 0 && !S_ISREG(file.st_mode);
    if (has_reader && start_writer()) {
        hand_to_writer(fd, data, size);
    } else {
        write_all(fd, data, size);
    }
    return true;
}

bool output_is_blocked(void)
{
    pthread_mutex_lock(&writer.lock);
    bool blocked = writer.blocked;
    pthread_mutex_unlock(&writer.lock);
    return blocked;
}
