#include "io/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* To ignore a signal for a moment discards it. */
static void reset_signals(void)
{
    sigset_t signals;
    sigpending(&signals);
    for (int number = 1; number < NSIG; number++) {
        if (sigismember(&signals, number) == 1) {
            sigaction(number, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
        }
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    }
    sigemptyset(&signals);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
}

/* Runs in the child, on the parent's memory, so it makes system calls only. Returns an errno. */
static int become_shell(const struct spawn *spawn)
{
    const char *arguments[] = {"sh", spawn->flags, spawn->script, spawn->name, NULL};
    const int fds[] = {spawn->input, spawn->output, spawn->errors};
    if (spawn->own_session && setsid() < 0) {
        return errno;
    }
    if (spawn->lifeline && lifeline_attach(spawn->lifeline, getpid()) != 0) {
        return errno;
    }
    for (int i = 0; i < 3; i++) {
        /* dup2 would leave one that is already in its place close-on-exec. */
        if (fds[i] >= 0 && (fds[i] == i ? fcntl(i, F_SETFD, 0) : dup2(fds[i], i)) < 0) {
            return errno;
        }
    }
    /* Not all that libcurl opens is close-on-exec, nor all that the host program does. */
    closefrom(3);
    reset_signals();
    execve("/bin/sh", (char *const *)arguments, spawn->environment);
    return errno;
}

int spawn_shell(pid_t *pid, const struct spawn *spawn)
{
    /* No handler of the host program's may run in the child. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    /* fork would copy the host program's page tables for each message. */
    volatile int code = 0;
    /* NOLINTBEGIN(*.vfork, *.Vfork): as in glibc's posix_spawn, the child makes system calls */
    pid_t child = vfork();
    if (child == 0) {
        code = become_shell(spawn);
        _exit(EXIT_FAILURE);
    }
    /* NOLINTEND(*.vfork, *.Vfork) */
    if (child < 0) {
        code = errno;
    } else if (code != 0) {
        waitpid(child, NULL, 0);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    *pid = child;
    return code;
}
