/* Puts each value of a JSON text on a line of its own, without the white space between its parts.
 * An array at the top stands for its items. It holds nothing back, and only finds where values end:
 * whether one is good JSON is for whoever reads the line. */
#ifndef WEIR_SOURCE_FILE_JSON_VALUES_H
#define WEIR_SOURCE_FILE_JSON_VALUES_H

#include "base/json.h"
#include "source/file/conversion.h"

/* Zeroed, it is at the start of a text. */
struct json_values {
    uint64_t line_feeds;
    bool in_array;    /* one at the top */
    bool needs_comma; /* an item of that has just ended */
    bool in_string, escaped;
    bool in_word;    /* a number, true, false or null */
    bool after_word; /* and only white space since */
    uint64_t depth;  /* within the value */
    char closers[JSON_MAX_DEPTH];
};

/* WEIR_INVALID if the text is cut off, or so broken that its values cannot be told apart. */
weir_status json_values_convert(struct json_values *values, struct conversion *step);

#endif
