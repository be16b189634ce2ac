#include "io/lifeline.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

int lifeline_open(struct lifeline *lifeline)
{
    return pipe2(lifeline->ends, O_CLOEXEC) == 0 ? 0 : errno;
}

int lifeline_attach(const struct lifeline *lifeline, pid_t group)
{
    for (int i = 0; i < 2; i++) {
        int end = lifeline->ends[i];
        if (fcntl(end, F_SETOWN, -group) != 0 || fcntl(end, F_SETSIG, SIGKILL) != 0 ||
            fcntl(end, F_SETFL, O_ASYNC) != 0) {
            return errno;
        }
    }
    return 0;
}

void lifeline_close(struct lifeline *lifeline)
{
    fcntl(lifeline->ends[0], F_SETOWN, 0);
    fcntl(lifeline->ends[1], F_SETOWN, 0);
    close(lifeline->ends[0]);
    close(lifeline->ends[1]);
}
