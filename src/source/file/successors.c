#include "source/file/successors.h"

#include <assert.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void successors_add(struct successors *successors, int fd)
{
    assert(successors->count < MAX_SUCCESSORS);
    successors->fds[successors->count++] = fd;
}

bool successors_begun(const struct successors *successors)
{
    struct stat file;
    return successors->count > 1 ||
           (successors->count == 1 && fstat(successors->fds[0], &file) == 0 && file.st_size > 0);
}

int successors_shift(struct successors *successors)
{
    assert(successors->count > 0);
    int fd = successors->fds[0];
    successors->count--;
    memmove(successors->fds, successors->fds + 1, successors->count * sizeof fd);
    return fd;
}

void successors_close(struct successors *successors)
{
    while (successors->count > 0) {
        close(successors_shift(successors));
    }
}
