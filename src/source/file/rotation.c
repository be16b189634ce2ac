/* A search first finds the anchor: the newest file that the reader knows, under its present name.
 * The files of the anchor's series that are newer than it are those that the reader has missed. */
#include "source/file/rotation.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "io/system.h"
#include "source/file/place.h"
#include "source/file/series.h"

#define MAX_LINKS 8

struct file_id {
    dev_t device;
    ino_t inode;
};

/* A regular file in the folder that is being searched. */
struct sibling {
    char name[NAME_MAX + 1];
    struct file_id id;
    weir_time created; /* NEVER unless it says something about the order */
    weir_time began;   /* the earlier of its creation and its last change */
};

struct search {
    /* What to look for: the file of this place, or else the one with this id. */
    const struct position *place;
    const struct decoder_options *options;
    struct file_id id;
    bool copies; /* of the place's file will do too */

    DIR *folder;
    char original[NAME_MAX + 1]; /* the name there that the path leads to */
    bool
        repointed; /* no file is renamed: a link is pointed at each new one, app-1.log, app-2.log */

    struct sibling anchor;
    int anchor_fd; /* -1 until it is found */
    int direction; /* 1 if newer files have higher numbers, -1 if lower */
};

static struct file_id id_of(const struct stat *file)
{
    return (struct file_id){.device = file->st_dev, .inode = file->st_ino};
}

static bool is_same_file(struct file_id one, struct file_id other)
{
    return one.device == other.device && one.inode == other.inode;
}

static bool is_open_as(struct file_id id, int fd)
{
    struct stat file;
    return fstat(fd, &file) == 0 && is_same_file(id_of(&file), id);
}

/* Whether the file is neither the one being read, `fd`, nor among its successors. */
static bool is_new(struct file_id id, int fd, const struct successors *successors)
{
    for (size_t i = 0; i < successors->count; i++) {
        if (is_open_as(id, successors->fds[i])) {
            return false;
        }
    }
    return !is_open_as(id, fd);
}

/* A file that we may not read is not ours. Only a shortage leaves the question open. */
static int shortage(int code)
{
    return code == ENOMEM || code == EMFILE || code == ENFILE || code == EAGAIN ? code : 0;
}

static weir_time time_of(struct statx_timestamp stamp)
{
    return WEIR_SECONDS(stamp.tv_sec) + stamp.tv_nsec;
}

/* A writer may add to a file after the next has begun, so creation is the better guide. But copies
 * are made in any order, and the files of a link may be used over and over. */
static bool describe(const struct search *search, const char *name, struct sibling *sibling)
{
    struct statx file;
    if (statx(dirfd(search->folder), name, 0, STATX_BASIC_STATS | STATX_BTIME, &file) != 0 ||
        !S_ISREG(file.stx_mode)) {
        return false;
    }
    bool by_creation = (file.stx_mask & STATX_BTIME) && !search->copies && !search->repointed;
    snprintf(sibling->name, sizeof sibling->name, "%s", name);
    sibling->id.device = makedev(file.stx_dev_major, file.stx_dev_minor);
    sibling->id.inode = file.stx_ino;
    sibling->created = by_creation ? time_of(file.stx_btime) : NEVER;
    sibling->began = MIN(sibling->created, time_of(file.stx_mtime));
    return true;
}

/* The next file that is named like a rotated one. After the last it starts again. */
static bool next_sibling(const struct search *search, struct sibling *sibling)
{
    for (const struct dirent *entry; (entry = readdir(search->folder));) {
        bool named = search->repointed ? series_has_both(entry->d_name, search->original, "")
                                       : series_is_rotated_name(entry->d_name, search->original);
        if (named && describe(search, entry->d_name, sibling)) {
            return true;
        }
    }
    rewinddir(search->folder);
    return false;
}

/* -1, with errno, if it cannot. */
static int open_sibling(const struct search *search, const struct sibling *sibling)
{
    int fd = openat(dirfd(search->folder), sibling->name, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 ? !is_open_as(sibling->id, fd) : errno == ENOENT) {
        system_close(&fd);
        errno = EAGAIN;
    }
    return fd;
}

/* Returns 0 or an errno. */
static int check_for_place(const struct search *search, int fd, bool *has_place)
{
    struct lines lines = {.input.fd = fd, .decoder.options = *search->options};
    *has_place = search->copies || place_is_from(search->place, &lines);
    if (!*has_place || search->place->detail[PLACE_LINE] == 0) {
        return 0;
    }
    enum likeness likeness = LIKE_ANOTHER;
    struct position found;
    int code = place_find(&lines, search->place, false, &likeness, &found) ? 0 : errno;
    lines_free(&lines);
    *has_place = code == 0 && likeness == LIKE_SAME;
    return code == EBADMSG ? 0 : code;
}

static int try_as_anchor(struct search *search, const struct sibling *sibling)
{
    if (!search->place && !is_same_file(sibling->id, search->id)) {
        return 0;
    }
    int fd = open_sibling(search, sibling);
    if (fd < 0) {
        return shortage(errno);
    }
    bool wanted = true;
    int code = search->place ? check_for_place(search, fd, &wanted) : 0;
    if (!wanted) {
        close(fd);
        return shortage(code);
    }
    system_close(&search->anchor_fd);
    search->anchor_fd = fd;
    search->anchor = *sibling;
    return 0;
}

/* Several copies may start alike, as with a header line: the one written last is taken. */
static int find_anchor_in_folder(struct search *search, bool repointed)
{
    search->repointed = repointed;
    int code = 0;
    for (struct sibling sibling; code == 0 && next_sibling(search, &sibling);) {
        if (search->anchor_fd < 0 || sibling.began > search->anchor.began) {
            code = try_as_anchor(search, &sibling);
        }
    }
    return code;
}

static size_t folder_size(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash + 1 - path) : 0;
}

static void close_folder(struct search *search)
{
    if (search->folder) {
        closedir(search->folder);
        search->folder = NULL;
    }
}

static int find_anchor_beside(struct search *search, const char *path, bool linked_to)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)folder_size(path), path);
    snprintf(search->original, sizeof search->original, "%.*s", NAME_MAX, path + folder_size(path));
    close_folder(search);
    search->folder = opendir(folder);
    if (!search->folder) {
        return shortage(errno);
    }
    int code = find_anchor_in_folder(search, false);
    if (code == 0 && search->anchor_fd < 0 && linked_to && !search->copies) {
        code = find_anchor_in_folder(search, true);
    }
    return code;
}

/* Replaces a link's path by its target's. False if it is no link. */
static bool follow_link(char path[PATH_MAX])
{
    char target[PATH_MAX] = "";
    if (readlink(path, target, sizeof target - 1) <= 0) {
        return false;
    }
    size_t kept = target[0] == '/' ? 0 : folder_size(path);
    return (size_t)snprintf(path + kept, PATH_MAX - kept, "%s", target) < PATH_MAX - kept;
}

static int find_anchor(struct search *search, const char *path)
{
    char step[PATH_MAX];
    snprintf(step, sizeof step, "%s", path);
    for (int links = 0;; links++) {
        int code = find_anchor_beside(search, step, links > 0);
        if (code != 0 || search->anchor_fd >= 0 || links == MAX_LINKS || !follow_link(step)) {
            return code;
        }
    }
}

static int sign_of_difference(int64_t one, int64_t other)
{
    if (one == other) {
        return 0;
    }
    return one > other ? 1 : -1;
}

static int compare_numbers(const struct sibling *one, const struct sibling *other)
{
    return sign_of_difference(strverscmp(one->name, other->name), 0);
}

static bool next_in_series(const struct search *search, struct sibling *sibling)
{
    const char *original = search->repointed ? "" : search->original;
    while (next_sibling(search, sibling)) {
        if (series_has_both(search->anchor.name, sibling->name, original)) {
            return true;
        }
    }
    return false;
}

/* Programs count both ways, so the times of the series decide. If they are all the same, a date
 * rises, and a count falls as logrotate's does. */
static int find_direction(const struct search *search)
{
    const struct sibling *anchor = &search->anchor;
    int by_beginning = 0;
    int by_creation = 0;
    for (struct sibling sibling; next_in_series(search, &sibling);) {
        int numbers = compare_numbers(&sibling, anchor);
        by_beginning += numbers * sign_of_difference(sibling.began, anchor->began);
        by_creation += numbers * sign_of_difference(sibling.created, anchor->created);
    }
    int votes = by_beginning != 0 ? by_beginning : by_creation;
    if (votes != 0) {
        return sign_of_difference(votes, 0);
    }
    return search->repointed || series_is_dated(anchor->name, search->original) ? 1 : -1;
}

static bool is_newer(const struct search *search, const struct sibling *one,
                     const struct sibling *other)
{
    if (one->began != other->began) {
        return one->began > other->began;
    }
    return compare_numbers(one, other) == search->direction;
}

/* Adds the files after the anchor to the successors of `fd`, oldest first. `live` is what the path
 * names now, which through a link may be in the series too. */
static int add_newer(struct search *search, struct file_id live, int fd,
                     struct successors *successors)
{
    search->direction = find_direction(search);
    while (successors->count < MAX_SUCCESSORS) {
        struct sibling next = {.began = NEVER};
        for (struct sibling sibling; next_in_series(search, &sibling);) {
            if (is_newer(search, &sibling, &search->anchor) && is_newer(search, &next, &sibling) &&
                !is_same_file(sibling.id, live) && is_new(sibling.id, fd, successors)) {
                next = sibling;
            }
        }
        if (next.began == NEVER) {
            break;
        }
        int opened = open_sibling(search, &next);
        if (opened < 0) {
            return errno;
        }
        successors_add(successors, opened);
    }
    return 0;
}

int rotation_find(const char *path, const struct decoder_options *options,
                  const struct position *place, bool copies, int *fd, struct successors *successors)
{
    struct stat live = {0};
    stat(path, &live);
    struct search search = {.place = place, .options = options, .anchor_fd = -1};
    int code = find_anchor(&search, path);
    if (code == 0 && search.anchor_fd < 0 && copies) {
        search.copies = true;
        code = find_anchor(&search, path);
    }
    if (code == 0 && search.anchor_fd >= 0) {
        code = add_newer(&search, id_of(&live), search.anchor_fd, successors);
    }
    close_folder(&search);
    if (code != 0) {
        system_close(&search.anchor_fd);
    }
    *fd = search.anchor_fd;
    return code;
}

static int add_unseen(const char *path, struct file_id live, int fd, struct successors *successors)
{
    struct stat newest;
    if (fstat(successors->count > 0 ? successors->fds[successors->count - 1] : fd, &newest) != 0) {
        return errno;
    }
    struct search search = {.id = id_of(&newest), .anchor_fd = -1};
    int code = find_anchor(&search, path);
    if (code == 0 && search.anchor_fd >= 0) {
        code = add_newer(&search, live, fd, successors);
    }
    close_folder(&search);
    system_close(&search.anchor_fd);
    return code;
}

int rotation_watch(const char *path, int fd, struct successors *successors)
{
    struct stat live;
    if (successors->count == MAX_SUCCESSORS || stat(path, &live) != 0 || !S_ISREG(live.st_mode) ||
        !is_new(id_of(&live), fd, successors)) {
        return 0;
    }
    int code = add_unseen(path, id_of(&live), fd, successors);
    if (code != 0 || successors->count == MAX_SUCCESSORS) {
        return code;
    }
    /* If it cannot be opened, the next call tries again: its owner may be about to change. */
    int opened = open(path, O_RDONLY | O_CLOEXEC);
    if (opened >= 0 && is_open_as(id_of(&live), opened)) {
        successors_add(successors, opened);
    } else {
        system_close(&opened);
    }
    return 0;
}
