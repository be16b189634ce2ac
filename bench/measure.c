/* measure FILE COMMAND...: runs the command, and writes what it cost to FILE.
 * A child's peak memory starts at that of the process that forked it, so this must be small. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t child;

static void pass_on(int number)
{
    kill(child, number);
}

static double seconds_on(clockid_t clock)
{
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double seconds_in(struct timeval time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

int main(int argc, char **argv)
{
    FILE *report = argc > 2 ? fopen(argv[1], "we") : NULL;
    if (report == NULL) {
        fputs("usage: measure FILE COMMAND...\n", stderr);
        return 2;
    }
    double start = seconds_on(CLOCK_MONOTONIC);
    child = fork();
    if (child == 0) {
        execvp(argv[2], argv + 2);
    }
    if (child <= 0) {
        perror(argv[2]);
        _exit(127);
    }
    struct sigaction action = {.sa_handler = pass_on};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);

    /* Until it is reaped, the child's own time can be told from that of its children. */
    siginfo_t ending;
    while (waitid(P_PID, (id_t)child, &ending, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
    }
    double wall = seconds_on(CLOCK_MONOTONIC) - start;
    clockid_t clock;
    if (clock_getcpuclockid(child, &clock) != 0) {
        fputs("measure: cannot read the command's CPU clock\n", stderr);
        _exit(127);
    }
    double own = seconds_on(clock);

    int status = 0;
    struct rusage usage = {0};
    wait4(child, &status, 0, &usage);
    fprintf(report, "%.6f %.6f %.6f %ld\n", wall, own,
            seconds_in(usage.ru_utime) + seconds_in(usage.ru_stime), usage.ru_maxrss);
    fclose(report);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
