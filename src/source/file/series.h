/* The names that rotation gives to a file's earlier generations. */
#ifndef WEIR_SOURCE_FILE_SERIES_H
#define WEIR_SOURCE_FILE_SERIES_H

#include <stdbool.h>

/* Whether it is the original's name with a number added: app.log.1, app.log-20300101, app-1.log. */
bool series_is_rotated_name(const char *name, const char *original);
/* Whether two names differ only in numbers, and not in one that is part of the original's name. */
bool series_has_both(const char *one, const char *other, const char *original);
/* Whether the numbers that were added to the original's name are a date, and not a count. */
bool series_is_dated(const char *name, const char *original);

#endif
