#include "terminal.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "output.h"

#define ERASE_BELOW "\033[J"
#define ERASE_RIGHT "\033[K"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int screen = STDERR_FILENO;
static int saved_output = -1;
static int relayed = -1;
static bool shown;    /* the cursor then rests at the start of the first progress line */
static bool mid_line; /* what was relayed last did not end its line */

static bool put_text(const char *text)
{
    return output_write(screen, text, strlen(text));
}

/* From the second column, since tmux takes erasing from the top left as a page to scroll back to.
 */
static void erase(void)
{
    if (shown && put_text("\r" ERASE_RIGHT " " ERASE_BELOW "\r" ERASE_RIGHT)) {
        shown = false;
    }
}

bool terminal_write_line(const char *text)
{
    /* One write, so that the lines of several processes do not mix. */
    char line[3 * sizeof(struct line)];
    pthread_mutex_lock(&lock);
    snprintf(line, sizeof line, "%s%.*s\n", mid_line ? "\n" : "", (int)sizeof line - 3, text);
    erase();
    bool written = put_text(line);
    if (written) {
        mid_line = false;
    }
    pthread_mutex_unlock(&lock);
    return written;
}

static bool output_is_on_screen(void)
{
    struct stat output;
    struct stat terminal;
    return isatty(STDOUT_FILENO) && fstat(STDOUT_FILENO, &output) == 0 &&
           fstat(screen, &terminal) == 0 && output.st_rdev == terminal.st_rdev;
}

int terminal_take(void)
{
    const char *kind = getenv("TERM");
    int ends[2];
    if (!isatty(STDERR_FILENO) || !kind || same_text(kind, "dumb") || pipe2(ends, O_CLOEXEC) != 0) {
        return -1;
    }
    int copy = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) {
        close(ends[0]);
        close(ends[1]);
        return -1;
    }
    screen = copy;
    dup2(ends[1], STDERR_FILENO);
    if (output_is_on_screen() && (saved_output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0) {
        dup2(ends[1], STDOUT_FILENO);
    }
    close(ends[1]);
    relayed = ends[0];
    fcntl(relayed, F_SETFL, O_NONBLOCK);
    return relayed;
}

void terminal_relay(void)
{
    static char data[MAX_OUTPUT_SIZE];
    pthread_mutex_lock(&lock);
    erase();
    ssize_t size = output_is_blocked() ? 0 : read(relayed, data, sizeof data);
    if (size > 0) {
        output_write(screen, data, (size_t)size);
        mid_line = data[size - 1] != '\n';
    }
    pthread_mutex_unlock(&lock);
}

void terminal_release(void)
{
    if (relayed < 0) {
        return;
    }
    if (saved_output >= 0) {
        dup2(saved_output, STDOUT_FILENO);
        close(saved_output);
    }
    dup2(screen, STDERR_FILENO);
    terminal_relay();
    close(relayed);
    relayed = -1;

    /* `screen` stays open, since a write to it may be blocked. */
    pthread_mutex_lock(&lock);
    erase();
    pthread_mutex_unlock(&lock);
}

static struct winsize window(void)
{
    struct winsize size = {0};
    ioctl(screen, TIOCGWINSZ, &size);
    return size.ws_col > 1 && size.ws_row > 1 ? size : (struct winsize){.ws_row = 24, .ws_col = 80};
}

size_t terminal_columns(void)
{
    return window().ws_col;
}

void terminal_show(struct line *lines, size_t count)
{
    struct winsize size = window();
    count = MIN(count, size.ws_row / 2U);
    pid_t foreground = tcgetpgrp(screen);
    pthread_mutex_lock(&lock);
    if (!mid_line && !output_is_blocked() && (foreground < 0 || foreground == getpgrp())) {
        for (size_t i = 0; i < count; i++) {
            struct line out = {0};
            line_fit(&lines[i], size.ws_col - 1U);
            line_add(&out, "\r%s%s", lines[i].text,
                     i + 1 < count ? ERASE_RIGHT "\n" : ERASE_BELOW "\r");
            if (i + 1 == count && i > 0) {
                line_add(&out, "\033[%zuA", i);
            }
            put_text(out.text);
        }
        shown = true;
    }
    pthread_mutex_unlock(&lock);
}
