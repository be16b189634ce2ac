/* One step of converting a text to JSON Lines. The lines are hashed into ids and positions, so what
 * a conversion writes for a given text is part of the stored format. */
#ifndef WEIR_SOURCE_FILE_CONVERSION_H
#define WEIR_SOURCE_FILE_CONVERSION_H

#include "base/buffer.h"

struct conversion {
    weir_bytes text; /* what the step leaves of it comes again, at the start of the next one's */
    bool last;       /* nothing follows the text */
    bool paused;     /* nothing is likely to follow soon */
    struct buffer *out;
    size_t full;       /* the step may stop early once `out` has this size */
    weir_error *fault; /* for a failure; it ends the sentence "NAME ..." */
};

static inline void conversion_take(struct conversion *step, size_t size)
{
    step->text.data += size;
    step->text.size -= size;
}

#endif
