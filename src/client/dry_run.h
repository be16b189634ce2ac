/* How a sink shows what it would have sent. */
#ifndef WEIR_CLIENT_DRY_RUN_H
#define WEIR_CLIENT_DRY_RUN_H

#include "base/buffer.h"
#include "base/variables.h"

/* Stars the variables' values in the text, and prints it on standard output with an empty line. */
weir_status dry_run_show(struct buffer *text, const struct variables *variables, weir_error *error);

#endif
