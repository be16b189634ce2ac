/* A logger that hands its lines to another thread, and never waits for it. */
#include <limits.h>
#include <stdio.h>
#include <unistd.h>
#include <weir/log.h>

void weir_log_to_pipe(weir_log_level level, const char *line, void *user)
{
    char text[PIPE_BUF]; /* a pipe takes that much whole, or not at all */
    int size = snprintf(text, sizeof text, "%d%.4000s\n", (int)level, line);
    ssize_t written = write(*(const int *)user, text, (size_t)size);
    (void)written;
}
