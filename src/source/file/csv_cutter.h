/* Cuts CSV into rows and cells, with libcsv. A row ends with LF, CRLF or CR. */
#ifndef WEIR_SOURCE_FILE_CSV_CUTTER_H
#define WEIR_SOURCE_FILE_CSV_CUTTER_H

#include <csv.h>

#include "base/buffer.h"

struct csv_row {
    weir_bytes text; /* with its line ending */
    uint64_t lines;  /* how many line endings are in that */
    bool ascii;
    bool stray_quote; /* a quoted cell goes on after its closing quote, so the cells are unknown */
    size_t count;     /* of cells */
    size_t extent;    /* the count up to the last one that is not blank */
    weir_bytes cells; /* for csv_next_cell */
};

struct csv_cutter {
    struct csv_parser parser;
    struct csv_row row;
    struct buffer cells;
    size_t parsed, searched; /* of the row's text */
    bool row_ended;
};

enum csv_cut {
    CUT_ROW,
    CUT_NOTHING,    /* the text holds no whole row */
    CUT_OPEN_QUOTE, /* a quote is not closed as it should be, so the row's end is unknown */
    CUT_NO_MEMORY
};

/* With `spaced`, spaces around a cell are not part of it. */
void csv_cutter_init(struct csv_cutter *cutter, char delimiter, bool spaced);
/* Takes a zeroed one. */
void csv_cutter_free(struct csv_cutter *cutter);

/* Cuts the row at the start of the text, whose cells last until the next call. After CUT_NOTHING,
 * call it with more of the same text. `last` says that there is no more. */
enum csv_cut csv_cut(struct csv_cutter *cutter, weir_bytes text, bool last, struct csv_row *row);

/* Takes the first of a row's cells. False if none is left. */
bool csv_next_cell(weir_bytes *cells, weir_bytes *cell);

#endif
