/* Starts /bin/sh.
 *
 * posix_spawn falls short for a shell in a session of its own. Its child is in our process group
 * until it calls setsid, and a Ctrl-C in that moment stays pending, and kills the child once its
 * signals are unblocked. libuv's way would replace the host program's SIGCHLD handler. */
#ifndef WEIR_IO_SPAWN_H
#define WEIR_IO_SPAWN_H

#include <stdbool.h>

#include "io/lifeline.h"

/* `sh FLAGS SCRIPT NAME` */
struct spawn {
    const char *flags, *script, *name;
    int input, output, errors; /* its standard streams, where -1 means our own */
    char *const *environment;
    bool own_session; /* no terminal, and out of reach of signals to our process group */
    const struct lifeline *lifeline; /* for the group of that session, or NULL */
};

/* The shell gets no other descriptor. Every signal is unblocked and has its default action. Returns
 * 0 or an errno. */
int spawn_shell(pid_t *pid, const struct spawn *spawn);

#endif
