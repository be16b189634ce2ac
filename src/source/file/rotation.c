#include "source/file/rotation.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "source/file/place.h"

#define DIGITS "0123456789"

static bool is_same_file(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

/* Whether the file is neither the one being read, `fd`, nor among its successors. */
static bool is_new(const struct stat *file, int fd, const struct successors *successors)
{
    for (size_t i = successors->count + 1; i-- > 0;) {
        struct stat known;
        if (fstat(i > 0 ? successors->fds[i - 1] : fd, &known) != 0 || is_same_file(&known, file)) {
            return false;
        }
    }
    return true;
}

void successors_watch(struct successors *successors, const char *path, int fd)
{
    struct stat named;
    if (successors->count == MOST_SUCCESSORS || stat(path, &named) != 0 ||
        !S_ISREG(named.st_mode) || !is_new(&named, fd, successors)) {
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
           strpbrk(name + stem, DIGITS);
}

/* A file that we may not read is not ours. Only a shortage leaves the question open. */
static int shortage(int code)
{
    return code == ENOMEM || code == EMFILE || code == ENFILE ? code : 0;
}

struct search {
    DIR *folder;
    const char *original; /* the followed file's name */
    const struct position *place;
    bool copies;
    struct stat live; /* what the path names now, which through a link may be a sibling */
};

/* A regular file in the folder. */
struct sibling {
    char name[NAME_MAX + 1];
    struct stat about;
    weir_time written;
};

static bool next_sibling(const struct search *search, struct sibling *sibling)
{
    for (const struct dirent *entry; (entry = readdir(search->folder));) {
        struct stat *file = &sibling->about;
        if (is_rotated_name(entry->d_name, search->original) &&
            fstatat(dirfd(search->folder), entry->d_name, file, 0) == 0 && S_ISREG(file->st_mode)) {
            snprintf(sibling->name, sizeof sibling->name, "%s", entry->d_name);
            sibling->written = WEIR_SECONDS(file->st_mtim.tv_sec) + file->st_mtim.tv_nsec;
            return true;
        }
    }
    rewinddir(search->folder);
    return false;
}

/* Opens the file if the place is in it. Otherwise -1, and errno is 0 or says what went wrong. */
static int open_if_alike(const struct search *search, const char *name)
{
    struct lines lines = {.fd = openat(dirfd(search->folder), name, O_RDONLY | O_CLOEXEC)};
    if (lines.fd < 0) {
        return -1;
    }
    enum likeness likeness = LIKE_ANOTHER;
    struct position found;
    bool wanted = search->copies || place_is_from(search->place, &lines);
    int code = !wanted || place_find(&lines, search->place, false, &likeness, &found) ? 0 : errno;
    lines_free(&lines);
    if (code == 0 && likeness == LIKE_SAME) {
        return lines.fd;
    }
    close(lines.fd);
    errno = code;
    return -1;
}

/* Several copies may start alike, as with a header line: the one written last is taken. */
static int find_place(const struct search *search, struct sibling *found, int *fd)
{
    found->written = INT64_MIN;
    for (struct sibling sibling; next_sibling(search, &sibling);) {
        if (sibling.written <= found->written) {
            continue;
        }
        int opened = open_if_alike(search, sibling.name);
        if (opened >= 0) {
            if (*fd >= 0) {
                close(*fd);
            }
            *fd = opened;
            *found = sibling;
        } else if (shortage(errno)) {
            return errno;
        }
    }
    return 0;
}

/* Whether two names differ only in numbers, and not in one that is part of the original's name. */
static bool is_same_series(const char *one, const char *other, const char *original)
{
    for (bool in_original = true; *one && *other;) {
        size_t digits = strspn(one, DIGITS);
        size_t other_digits = strspn(other, DIGITS);
        size_t size = MAX(digits, 1);
        in_original = in_original && strncmp(one, original, size) == 0;
        original += in_original ? size : 0;
        bool may_differ = digits > 0 && other_digits > 0 && !in_original;
        if (!may_differ && (digits != other_digits || strncmp(one, other, size) != 0)) {
            return false;
        }
        one += size;
        other += MAX(other_digits, 1);
    }
    return *one == *other;
}

/* Opens the files of the same series that were written after this one, oldest first. */
static int find_later(const struct search *search, int fd, struct sibling last,
                      struct successors *successors)
{
    while (successors->count < MOST_SUCCESSORS) {
        struct sibling next = {.written = NEVER};
        for (struct sibling sibling; next_sibling(search, &sibling);) {
            if (sibling.written > last.written && sibling.written < next.written &&
                is_same_series(last.name, sibling.name, search->original) &&
                is_new(&sibling.about, fd, successors) &&
                !is_same_file(&sibling.about, &search->live)) {
                next = sibling;
            }
        }
        if (next.written == NEVER) {
            break;
        }
        int opened = openat(dirfd(search->folder), next.name, O_RDONLY | O_CLOEXEC);
        if (opened < 0) {
            return errno;
        }
        successors->fds[successors->count++] = opened;
        last = next;
    }
    return 0;
}

bool rotation_find(const char *path, const struct position *place, bool copies, int *fd,
                   struct successors *successors)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s.", (int)(name - path), path);
    *fd = -1;
    struct search search = {.folder = opendir(parent), .original = name, .place = place};
    if (!search.folder) {
        return !shortage(errno);
    }
    stat(path, &search.live);
    struct sibling found;
    int code = find_place(&search, &found, fd);
    if (code == 0 && *fd < 0 && copies) {
        search.copies = true;
        code = find_place(&search, &found, fd);
    }
    if (code == 0 && *fd >= 0) {
        code = find_later(&search, *fd, found, successors);
    }
    closedir(search.folder);
    if (code != 0 && *fd >= 0) {
        close(*fd);
        *fd = -1;
    }
    errno = code;
    return code == 0;
}
