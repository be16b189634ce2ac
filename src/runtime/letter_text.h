/* Dead letters and waiting messages, as the public calls choose them and write them. */
#ifndef WEIR_RUNTIME_LETTER_TEXT_H
#define WEIR_RUNTIME_LETTER_TEXT_H

#include <weir/admin.h>

#include "base/buffer.h"
#include "store/tally.h"

/* The filter may be NULL. The choice points into it, and is of dead letters. */
weir_status letter_filter_parse(const weir_letter_filter *filter, struct letter_choice *choice,
                                weir_error *error);

/* Each appends a JSON object, which <weir/admin.h> describes. */
void letter_write_json(struct buffer *out, const struct listed_letter *letter, bool waiting);
void tally_write_json(struct buffer *out, const struct letter_tally *tally);

#endif
