#include "io/system.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/units.h"

const char *system_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

weir_status system_read_file(const char *path, size_t max_size, struct buffer *text,
                             weir_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        return error_system(error, errno, "cannot open %s", path);
    }
    weir_status status = WEIR_OK;
    while (status == WEIR_OK && !feof(file)) {
        char *room = buffer_reserve(text, BUFSIZ);
        if (!room) {
            status = error_no_memory(error);
            break;
        }
        buffer_advance(text, fread(room, 1, BUFSIZ, file));
        if (ferror(file)) {
            status = error_system(error, errno, "cannot read %s", path);
        } else if (text->size > max_size) {
            status = error_set(error, WEIR_INVALID, "%s is larger than %s", path,
                               size_text(max_size).text);
        }
    }
    fclose(file);
    return status;
}

void system_close(int *fd)
{
    if (*fd >= 0) {
        close(*fd);
        *fd = -1;
    }
}
