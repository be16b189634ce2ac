/* limiter_driver LIMIT STORE NAME: a shared limiter that does what its standard input says.
 *
 *   acquire COUNT MILLISECONDS [TAG]   prints how many were granted
 *   try COUNT                          prints the seconds to wait, which are 0 if it passed
 *   set LIMIT                          prints the status */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weir/limiter.h>

static void obey(weir_limiter *limiter, char *line)
{
    char *rest = line + strcspn(line, " ");
    if (strncmp(line, "set ", 4) == 0) {
        printf("%d\n", (int)weir_limiter_set(limiter, rest, NULL));
        return;
    }
    weir_credit credit = {.wanted = strtoull(rest, &rest, 10)};
    if (strncmp(line, "try ", 4) == 0) {
        weir_duration wait;
        weir_limiter_try(limiter, credit.wanted, &wait, NULL);
        printf("%.9f\n", (double)wait / 1e9);
        return;
    }
    weir_duration timeout = WEIR_MILLIS(strtoll(rest, &rest, 10));
    credit.tag = *rest ? rest + 1 : NULL;
    weir_limiter_acquire_tagged(limiter, &credit, 1, timeout, NULL);
    printf("%llu\n", (unsigned long long)credit.granted);
}

int main(int argc, char **argv)
{
    weir_limiter *limiter;
    weir_error error = {.message = "usage: limiter_driver LIMIT STORE NAME"};
    if (argc != 4 || weir_limiter_new_shared(&limiter, argv[1], argv[2], argv[3], &error)) {
        fprintf(stderr, "%s\n", error.message);
        return (int)error.status + (argc != 4);
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char line[200]; fgets(line, sizeof line, stdin);) {
        line[strcspn(line, "\n")] = '\0';
        obey(limiter, line);
    }
    weir_limiter_unref(limiter);
    return 0;
}
