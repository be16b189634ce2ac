/* Any input can be decoded in any format. What comes of it does not depend on how it arrives, and
 * every line of a CSV is a good JSON object, or explains its defect. */
/* runs: 1500 */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "source/file/lines.h"
#include "source/file/sniff.h"

/* A few bytes of bzip2 can stand for gigabytes. */
#define MAX_OUTPUT MIB

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_row(const struct line *line)
{
    struct json_parser parser = {0};
    struct arena arena = {0};
    const char *defect;
    weir_bytes text;
    json *root;
    bool good = csv_line_is_defect(line->text)
                    ? csv_explain_defect(line->text, &arena, &defect, &text)
                    : json_parse_strictly(&parser, line->text, &root, NULL) == WEIR_OK;
    if (!good) {
        abort();
    }
    arena_free(&arena);
    json_parser_free(&parser);
}

/* A hash of the lines, or 0 if they did not all come. A socket of packets keeps the pieces apart.
 */
static uint64_t decode(weir_bytes input, enum format format, size_t piece)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0) {
        abort();
    }
    struct lines lines = {
        .input = {.fd = ends[0], .piped = true},
        .decoder.options = {format, .csv = {.trust_header = true, .max_row_size = MAX_OUTPUT}},
        .max_line_size = UINT32_MAX};
    for (size_t at = 0; at < input.size; at += piece) {
        send(ends[1], input.data + at, MIN(piece, input.size - at), 0);
    }
    close(ends[1]);
    uint64_t hash = 1;
    while (!lines.drained && lines_made(&lines) < MAX_OUTPUT && lines_fill(&lines, 0) == WEIR_OK) {
        for (struct line line; lines_peek(&lines, lines.drained, &line);
             lines_pass(&lines, &line)) {
            if (format == FORMAT_CSV && !line_is_blank(&line)) {
                check_row(&line);
            }
            hash = bytes_hash(line.text, hash);
        }
    }
    hash = lines.drained && lines_made(&lines) < 64 * KIB ? hash : 0;
    lines_free(&lines);
    close(ends[0]);
    return hash;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const enum format formats[] = {FORMAT_CSV, FORMAT_JSON};
    weir_bytes input = {(const char *)data, MIN(size, 16 * KIB)};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        struct sniff sniff;
        if (!sniff_head(input, true, (struct sniff_hints){.named = formats[i]}, &sniff) ||
            decode(input, formats[i], input.size) !=
                decode(input, formats[i], 1 + input.size / 32)) {
            abort();
        }
    }
    return 0;
}
