/* Durations and sizes as people write them. An error quotes the text and shows a right one. */
#ifndef WEIR_BASE_UNITS_H
#define WEIR_BASE_UNITS_H

#include "base/bytes.h"

/* "250ms", "1.5 s", "5min", "2h", "4d" or "0". */
weir_status duration_parse(weir_bytes text, weir_duration *duration, weir_error *error);
/* "512B", "64MiB" or "10 MB". */
weir_status size_parse(weir_bytes text, uint64_t *size, weir_error *error);

/* The two halves of both. number_take takes digits with an optional fraction off the front of
 * `text`, and the blanks after them. A unit that is not known is worth 0. */
bool number_take(weir_bytes *text, double *number);
weir_duration duration_unit(weir_bytes word);
uint64_t size_unit(weir_bytes word);

/* Short enough for a sentence, as in: log_info("... %s", duration_text(d).text). */
struct unit_text {
    char text[24];
};
struct unit_text duration_text(weir_duration duration);
struct unit_text size_text(uint64_t size);

#endif
