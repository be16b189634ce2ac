#include "io/home.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/system.h"

const char *home_expand(struct arena *arena, const char *path)
{
    if (!after_prefix(path, "~/")) {
        return path;
    }
    const char *home = system_variable("HOME");
    struct passwd entry;
    struct passwd *user = NULL;
    char texts[4 * KIB];
    if (!home && getpwuid_r(getuid(), &entry, texts, sizeof texts, &user) == 0 && user) {
        home = user->pw_dir;
    }
    return home ? arena_format(arena, "%s%s", home, path + 1).data : path;
}

bool home_file_exists(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && !S_ISDIR(file.st_mode);
}
