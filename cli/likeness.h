/* Which lines of the log are alike: those that tell of the same trouble with different messages. */
#ifndef WEIR_CLI_LIKENESS_H
#define WEIR_CLI_LIKENESS_H

#include <stdbool.h>

struct likeness {
    char text[160];
};

/* The start of the line, without ids, numbers other than a status, or what it quotes. */
struct likeness likeness_of(const char *line);
/* Whether the line is all that is left of a rejected message, so that no count may stand for it. */
bool is_only_record(const char *line);

#endif
