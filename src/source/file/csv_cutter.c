/* libcsv is given a line at a time, since it does not tell where a row ends. */
#include "source/file/csv_cutter.h"

#include "base/text.h"

#define LENIENT CSV_REPALL_NL
#define STRICT (LENIENT | CSV_STRICT | CSV_STRICT_FINI)
/* No header has as many, so further ones are only counted. */
#define MAX_KEPT_CELLS (512 * KIB)

static int is_space(unsigned char c)
{
    return c == ' ';
}

static int is_never(unsigned char c)
{
    (void)c;
    return false;
}

void csv_cutter_init(struct csv_cutter *self, char delimiter, bool spaced)
{
    *self = (struct csv_cutter){0};
    csv_init(&self->parser, STRICT);
    csv_set_delim(&self->parser, (unsigned char)delimiter);
    csv_set_space_func(&self->parser, spaced ? is_space : is_never);
    csv_set_blk_size(&self->parser, 64 * KIB);
}

void csv_cutter_free(struct csv_cutter *self)
{
    csv_free(&self->parser);
    buffer_free(&self->cells);
}

static void on_cell(void *data, size_t size, void *user)
{
    struct csv_cutter *self = user;
    self->row.count++;
    if (bytes_trim((weir_bytes){data, size}).size > 0) {
        self->row.extent = self->row.count;
    }
    char *room =
        self->row.count <= MAX_KEPT_CELLS ? buffer_reserve(&self->cells, sizeof size + size) : NULL;
    if (room) {
        memcpy(room, &size, sizeof size);
        memcpy(room + sizeof size, data, size);
        buffer_advance(&self->cells, sizeof size + size);
    }
}

static void on_row(int ending, void *user)
{
    (void)ending;
    ((struct csv_cutter *)user)->row_ended = true;
}

bool csv_next_cell(weir_bytes *cells, weir_bytes *cell)
{
    if (cells->size == 0) {
        return false;
    }
    memcpy(&cell->size, cells->data, sizeof cell->size);
    cell->data = cells->data + sizeof cell->size;
    cells->data = cell->data + cell->size;
    cells->size -= sizeof cell->size + cell->size;
    return true;
}

/* The row's next line, with its ending. False if not all of it is there. */
static bool find_line(struct csv_cutter *self, weir_bytes text, bool last, weir_bytes *line)
{
    size_t end = self->searched;
    unsigned bits = 0;
    for (; end < text.size && text.data[end] != '\n' && text.data[end] != '\r'; end++) {
        bits |= (unsigned char)text.data[end];
    }
    self->row.ascii = self->row.ascii && bits < 0x80;
    self->searched = end;
    size_t left = text.size - end;
    if (!last && (left == 0 || (left == 1 && text.data[end] == '\r'))) {
        return false;
    }
    if (left > 0) {
        end += left > 1 && memcmp(text.data + end, "\r\n", 2) == 0 ? 2 : 1;
        self->row.lines++;
    }
    *line = (weir_bytes){text.data + self->parsed, end - self->parsed};
    if (self->parsed == 0) {
        *line = text_without_bom(*line); /* on any row, as files get joined */
    }
    self->parsed = self->searched = end;
    return line->size > 0;
}

/* A quote within a cell that does not start with one is only text, as in 5" disk. */
static bool parse(struct csv_cutter *self, weir_bytes line)
{
    struct csv_parser *parser = &self->parser;
    for (size_t at = 0;; at++) {
        at += csv_parse(parser, line.data + at, line.size - at, on_cell, on_row, self);
        if (at == line.size || csv_error(parser) != CSV_EPARSE || parser->quoted) {
            return at == line.size;
        }
        csv_set_opts(parser, LENIENT);
        csv_parse(parser, line.data + at, 1, on_cell, on_row, self);
        csv_set_opts(parser, STRICT);
    }
}

/* Whether a line with a stray quote leaves no cell open: its quotes pair up, or its last closes. */
static bool is_whole_row(weir_bytes line, char delimiter)
{
    bool even = true;
    bool closes = false;
    for (size_t i = 0; i < line.size; i++) {
        if (line.data[i] == '"') {
            char next = i + 1 < line.size ? line.data[i + 1] : '\n';
            bool escaped = i > 0 && line.data[i - 1] == '\\';
            even = !even;
            closes = !escaped && (next == delimiter || next == '\r' || next == '\n');
        }
    }
    return even || closes;
}

static enum csv_cut cut(struct csv_cutter *self, weir_bytes text, bool last)
{
    struct csv_parser *parser = &self->parser;
    while (!self->row_ended) {
        bool first = self->parsed == 0;
        weir_bytes line;
        if (!find_line(self, text, last, &line)) {
            if (!last || text.size == 0) {
                return CUT_NOTHING;
            }
            return csv_fini(parser, on_cell, on_row, self) == 0 ? CUT_ROW : CUT_OPEN_QUOTE;
        }
        if (parse(self, line)) {
            continue;
        }
        if (csv_error(parser) != CSV_EPARSE) {
            return CUT_NO_MEMORY;
        }
        csv_fini(parser, NULL, NULL, NULL);
        self->row.stray_quote = true;
        return first && is_whole_row(line, (char)csv_get_delim(parser)) ? CUT_ROW : CUT_OPEN_QUOTE;
    }
    return CUT_ROW;
}

enum csv_cut csv_cut(struct csv_cutter *self, weir_bytes text, bool last, struct csv_row *row)
{
    if (self->searched == 0) {
        buffer_clear(&self->cells);
        self->row = (struct csv_row){.ascii = true};
        self->row_ended = false;
    }
    enum csv_cut result = cut(self, text, last);
    *row = self->row;
    row->text = (weir_bytes){text.data, self->parsed};
    row->cells = buffer_bytes(&self->cells);
    if (result != CUT_NOTHING) {
        self->parsed = self->searched = 0;
    }
    return self->cells.failed ? CUT_NO_MEMORY : result;
}
