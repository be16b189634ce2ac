/* Starts /bin/sh as the leader of a new session, out of reach of signals to our process group.
 *
 * posix_spawn falls short of that. Its child is in our group until it calls setsid, and a Ctrl-C in
 * that moment stays pending, and kills the child once its signals are unblocked. */
#ifndef WEIR_SINK_COMMAND_SPAWN_H
#define WEIR_SINK_COMMAND_SPAWN_H

#include <sys/types.h>

/* Runs `sh FLAGS SCRIPT NAME`. `fds` become its standard streams, where -1 means our own; it gets
 * no other descriptor. Every signal is unblocked and has its default action. Returns 0 or an
 * errno. */
int spawn_shell(pid_t *pid, const char *flags, const char *script, const char *name,
                const int fds[3], char *const *environment);

#endif
