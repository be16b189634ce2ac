/* Where results go when the store does not save them, and the line that each becomes. */
#ifndef WEIR_PORT_RESULTS_H
#define WEIR_PORT_RESULTS_H

#include "base/buffer.h"
#include "port/store.h"

/* It has no transaction, so a result that it has written may be written again. */
struct result_output {
    /* On the loop's thread. It reads only the write's `results`, and ends with OUTCOME_DONE or
     * OUTCOME_FATAL. */
    void (*write)(struct result_output *output, struct store_write *write);
};

/* Appends {"id":...,"input":...,"result":...} and a line feed for each message. The secrets among
 * the `named` parts are starred. */
void results_write_lines(struct buffer *out, weir_message *const *messages, size_t count,
                         const struct named_part *named);

#endif
