/* Has the kernel kill a process group when this process ends, even by SIGKILL.
 *
 * A lifeline is a pipe that carries nothing. Each end is set to send SIGKILL to the group when the
 * other is closed, and this process alone holds both. PR_SET_PDEATHSIG would reach only the child
 * itself, and not what that has started. */
#ifndef WEIR_IO_LIFELINE_H
#define WEIR_IO_LIFELINE_H

#include <sys/types.h>

struct lifeline {
    int ends[2];
};

/* Returns 0 or an errno. */
int lifeline_open(struct lifeline *lifeline);
/* Makes system calls only, so a child may call it after vfork. Returns 0 or an errno. */
int lifeline_attach(const struct lifeline *lifeline, pid_t group);
/* Leaves the group alive. */
void lifeline_close(struct lifeline *lifeline);

#endif
