/* The grammar of limits, for limit.c. */
#ifndef WEIR_BASE_LIMIT_TEXT_H
#define WEIR_BASE_LIMIT_TEXT_H

#include "base/limit.h"

/* Fills in the tags from the set's text. Each limit's name is the text of its own cost, or empty.
 */
weir_status limit_text_read(struct limit_set *set, weir_error *error);

#endif
