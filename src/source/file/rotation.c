#include "source/file/rotation.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "source/file/place.h"

void successors_watch(struct successors *successors, const char *path, int fd)
{
    struct stat known;
    struct stat named;
    int newest = successors->count > 0 ? successors->fds[successors->count - 1] : fd;
    if (successors->count == MOST_SUCCESSORS || fstat(newest, &known) != 0 ||
        stat(path, &named) != 0 || !S_ISREG(named.st_mode) ||
        (named.st_dev == known.st_dev && named.st_ino == known.st_ino)) {
        return;
    }
    int opened = open(path, O_RDONLY | O_CLOEXEC);
    if (opened >= 0) { /* else the next look tries again: its owner may be about to change */
        successors->fds[successors->count++] = opened;
    }
}

bool successors_begun(const struct successors *successors)
{
    struct stat file;
    return successors->count > 1 ||
           (successors->count == 1 && fstat(successors->fds[0], &file) == 0 && file.st_size > 0);
}

int successors_shift(struct successors *successors)
{
    int fd = successors->fds[0];
    memmove(successors->fds, successors->fds + 1, --successors->count * sizeof fd);
    return fd;
}

void successors_close(struct successors *successors)
{
    while (successors->count > 0) {
        close(successors_shift(successors));
    }
}

static bool is_rotated_name(const char *name, const char *original)
{
    const char *extension = strrchr(original, '.');
    size_t stem = extension ? (size_t)(extension - original) : strlen(original);
    return strcmp(name, original) != 0 && strncmp(name, original, stem) == 0 &&
           strpbrk(name + stem, "0123456789");
}

/* A file that we may not read is not ours. Only a shortage leaves the question open. */
static int shortage(int code)
{
    return code == ENOMEM || code == EMFILE || code == ENFILE ? code : 0;
}

/* Opens the file if `place` is in it. Otherwise -1, and errno is 0 or says what went wrong. */
static int open_if_alike(DIR *folder, const char *name, const struct position *place)
{
    struct lines lines = {.fd = openat(dirfd(folder), name, O_RDONLY | O_CLOEXEC)};
    if (lines.fd < 0) {
        return -1;
    }
    enum likeness likeness;
    struct position found;
    int code = place_find(&lines, place, false, &likeness, &found) ? 0 : errno;
    lines_free(&lines);
    if (code == 0 && likeness == LIKE_SAME) {
        return lines.fd;
    }
    close(lines.fd);
    errno = code;
    return -1;
}

/* Several may start alike, as with a header line: the one written last is taken. */
static int search(DIR *folder, const char *original, const struct position *place, int *fd)
{
    weir_time latest = INT64_MIN;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat file;
        if (!is_rotated_name(entry->d_name, original) ||
            fstatat(dirfd(folder), entry->d_name, &file, 0) != 0 || !S_ISREG(file.st_mode)) {
            continue;
        }
        weir_time written = WEIR_SECONDS(file.st_mtim.tv_sec) + file.st_mtim.tv_nsec;
        if (written <= latest) {
            continue;
        }
        int opened = open_if_alike(folder, entry->d_name, place);
        if (opened >= 0) {
            if (*fd >= 0) {
                close(*fd);
            }
            *fd = opened;
            latest = written;
        } else if (shortage(errno)) {
            return errno;
        }
    }
    return 0;
}

bool rotation_find(const char *path, const struct position *place, int *fd)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s.", (int)(name - path), path);
    *fd = -1;
    DIR *folder = opendir(parent);
    if (!folder) {
        return !shortage(errno);
    }
    int code = search(folder, name, place, fd);
    closedir(folder);
    if (code != 0 && *fd >= 0) {
        close(*fd);
        *fd = -1;
    }
    errno = code;
    return code == 0;
}
