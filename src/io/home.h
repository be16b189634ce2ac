/* Files in the user's home folder, as the cloud vendors' tools find them. */
#ifndef WEIR_IO_HOME_H
#define WEIR_IO_HOME_H

#include "base/arena.h"

/* Replaces a leading ~/ with HOME or, if that is unset, with the folder that the user database
 * gives. With neither, the path stays as it is. NULL without memory. */
const char *home_expand(struct arena *arena, const char *path);

/* False also for a folder, which is what Docker mounts in place of a file that is missing. */
bool home_file_exists(const char *path);

#endif
