/* The scan of a text before json-c parses it. Private to json.c.
 *
 * It refuses what json-c would wrongly take, and what would make too large a tree. It also rewrites
 * what json-c would change:
 *
 * - An escaped surrogate pair, which becomes U+FFFD if the low 16 bits of its character look like a
 *   surrogate, as U+2D800's do. Such a pair is rewritten as UTF-8.
 * - \u0000 in a name, where the name would end. Its backslash is rewritten as JSON_NUL_MARK.
 * - An integer past 64 bits, which is clamped, and -0. json-c keeps the text of a number that has
 *   an exponent, so these get "e0". A number that already ends in an exponent of zeros gets one
 *   more zero, to tell it from those. */
#ifndef WEIR_BASE_JSON_SCAN_H
#define WEIR_BASE_JSON_SCAN_H

#include "base/buffer.h"

#define JSON_NUL_MARK '\xFF' /* in no UTF-8 */

/* `rewritten` stays empty if the text can be parsed as it is. Free it whatever this returns. */
weir_status json_scan(weir_bytes text, bool strict, struct buffer *rewritten, weir_error *error);
/* Gives a number from the rewritten text its own spelling back. */
void json_scan_restore_number(char *number);

/* The error for a fault at that offset. */
weir_status json_scan_refuse(weir_error *error, const char *cause, size_t at);

#endif
