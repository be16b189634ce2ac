/* Standard error, with room for progress lines below all else that is written to the terminal.
 *
 * A sink's commands write there too, and would garble those lines. So while they are shown, the
 * process's own descriptors for the terminal lead into a pipe, which the main thread relays. */
#ifndef WEIR_CLI_TERMINAL_H
#define WEIR_CLI_TERMINAL_H

#include "text.h"

/* Any thread. False if the line was dropped, since nothing reads standard error. */
bool terminal_write_line(const char *text);

/* Before any thread starts. Returns the descriptor to poll for terminal_relay, or -1 if standard
 * error is no terminal that can show progress. */
int terminal_take(void);
/* Leaves the pipe as it is while the output is blocked. */
void terminal_relay(void);
/* Erases the progress lines, and gives the descriptors back. */
void terminal_release(void);

size_t terminal_columns(void);
/* Replaces the progress lines, cutting them to fit. */
void terminal_show(struct line *lines, size_t count);

#endif
