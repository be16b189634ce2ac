/* What errors of one kind have in common, by which they are counted together. */
#ifndef WEIR_BASE_ERROR_PATTERN_H
#define WEIR_BASE_ERROR_PATTERN_H

#include "base/buffer.h"

/* Errors often quote an id, an amount or a time, so later words that have a digit are left out. */
void error_write_pattern(struct buffer *pattern, weir_bytes error);

#endif
