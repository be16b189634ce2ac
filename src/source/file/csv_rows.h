/* Converts CSV to JSON Lines. A row becomes an object of strings, on the line where it starts; all
 * other lines are blank. A row that cannot be an object becomes a line that is no JSON. */
#ifndef WEIR_SOURCE_FILE_CSV_ROWS_H
#define WEIR_SOURCE_FILE_CSV_ROWS_H

#include "base/arena.h"
#include "source/file/conversion.h"
#include "source/file/csv_cutter.h"
#include "source/file/csv_layout.h"

struct csv_options {
    char delimiter;      /* NUL to find it */
    bool trust_header;   /* even if there is a doubt about it */
    bool trust_encoding; /* a row that is not UTF-8 is no sign of another */
    uint64_t max_row_size;
};

/* Zeroed, it is at the start of a text. */
struct csv_rows {
    struct csv_layout layout; /* its line is 0 until the header is found */
    struct csv_cutter cutter;
    struct arena arena;
    weir_bytes header; /* its cells */
    struct csv_column *columns;
    size_t column_count;
    uint64_t line;     /* where the next row starts */
    bool numbered;     /* the last row began with a digit */
    int64_t utf8_lead; /* rows that prove the text UTF-8, less those that disprove it */
};

/* WEIR_INVALID if the rows cannot be told apart, or named. */
weir_status csv_rows_convert(struct csv_rows *rows, const struct csv_options *options,
                             struct conversion *step);
void csv_rows_free(struct csv_rows *rows);

static inline bool csv_line_is_defect(weir_bytes line)
{
    return line.data[0] != '{';
}

/* What is wrong with the row of such a line, and its text as the file has it. Both are put in the
 * arena. False without memory. */
bool csv_explain_defect(weir_bytes line, struct arena *arena, const char **defect,
                        weir_bytes *text);

#endif
