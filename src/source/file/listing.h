/* The files of a folder, or those that a pattern matches. */
#ifndef WEIR_SOURCE_FILE_LISTING_H
#define WEIR_SOURCE_FILE_LISTING_H

#include "base/arena.h"
#include "port/settings.h"

/* What the file system says of a file. The hashes are part of the stored format. */
struct file_facts {
    uint64_t identity; /* a hash that a new name does not change; 0 if there is none to be had */
    uint64_t stamp;    /* a hash that any write changes */
    uint64_t size;
    int64_t modified_at; /* milliseconds since 1970 */
};

struct listed_file {
    const char *name; /* after the listing's prefix */
    struct file_facts facts;
};

struct listing {
    const struct settings *settings;
    const char *path; /* as the user wrote it */
    bool is_pattern;
    char *prefix;  /* of every file's path: empty, or a folder and a slash */
    char *pattern; /* for glob */

    struct arena arena;
    struct listed_file *files; /* in name order */
    size_t count;
    const char *subfolder; /* one that was passed over, or NULL */
};

/* Whether it names a folder, or is a pattern. A path that exists is no pattern. */
bool listing_serves(const char *path);

/* The listing must be freed whatever this returns. */
weir_status listing_open(struct listing *listing, const struct settings *settings, const char *path,
                         weir_error *error);
/* Lists the regular files, except for dot files and those that Weir itself writes. */
weir_status listing_refresh(struct listing *listing, weir_error *error);
void listing_free(struct listing *listing);

/* Of an open file; all zero if they cannot be had. */
struct file_facts file_facts_of(int fd);

#endif
