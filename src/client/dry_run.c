#include "client/dry_run.h"

#include <errno.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"

#define MIN_VARIABLE 4 /* a shorter value is no secret, and would be found everywhere */

static void star_variables(struct buffer *text, const struct variables *variables)
{
    for (size_t i = 0; i < variables->count; i++) {
        weir_bytes value = variables->values[i];
        char *at = text->data;
        const char *end = text->data + text->size;
        while (value.size >= MIN_VARIABLE &&
               (at = memmem(at, (size_t)(end - at), value.data, value.size))) {
            memset(at, '*', value.size);
            at += value.size;
        }
    }
}

/* A message's text must not steer a terminal. */
static void write_printable(struct buffer *out, weir_bytes lines)
{
    while (lines.data) {
        weir_bytes line = bytes_cut(&lines, '\n');
        size_t room = strlen("\\xNN") * (line.size + 2);
        char *printable = buffer_reserve(out, room);
        if (printable) {
            text_printable(printable, room, line);
            buffer_advance(out, strlen(printable));
        }
        buffer_add_char(out, '\n');
    }
    buffer_add_char(out, '\n');
}

static weir_status print(weir_bytes text, weir_error *error)
{
    while (text.size > 0) {
        ssize_t size = write(STDOUT_FILENO, text.data, text.size);
        if (size < 0 && errno != EINTR) {
            return error_system(error, errno, "cannot write to standard output");
        }
        size = MAX(size, 0);
        text = (weir_bytes){text.data + size, text.size - (size_t)size};
    }
    return WEIR_OK;
}

weir_status dry_run_show(struct buffer *text, const struct variables *variables, weir_error *error)
{
    if (text->failed) {
        return error_no_memory(error);
    }
    struct buffer shown = {0};
    star_variables(text, variables);
    write_printable(&shown, buffer_bytes(text));
    weir_status status = shown.failed ? error_no_memory(error) : print(buffer_bytes(&shown), error);
    buffer_free(&shown);
    return status;
}
