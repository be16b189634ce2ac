/* Finds a CSV's separator and its header, from its first rows. */
#ifndef WEIR_SOURCE_FILE_CSV_LAYOUT_H
#define WEIR_SOURCE_FILE_CSV_LAYOUT_H

#include "base/bytes.h"

struct csv_layout {
    char delimiter;
    bool spaced;   /* a space follows each delimiter */
    size_t offset; /* of the header */
    uint64_t line; /* of the header; 0 if the head has no row */
    size_t titles; /* rows above it that are not empty */
    size_t width;  /* the cells of most rows. Only empty ones are more or fewer than the header's */
    size_t fitting, ragged; /* rows below it */
    char doubt[160];        /* why it may be no header; or empty */
};

/* `whole` says that nothing follows the head. The delimiter is NUL unless the user has named it.
 * WEIR_INVALID if several would do; the error ends the sentence "NAME ...". */
weir_status csv_layout_find(weir_bytes head, bool whole, char delimiter, struct csv_layout *layout,
                            weir_error *error);

/* Whether a cell that is not blank is a number, a date, a mail address or a URL. */
bool csv_is_value(weir_bytes cell);

#endif
