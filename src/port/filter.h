/* A selector and the values that it may have, such as "/type=order,refund". */
#ifndef WEIR_PORT_FILTER_H
#define WEIR_PORT_FILTER_H

#include "port/settings.h"

/* The parts are copied into the arena. */
weir_status filter_parse(struct arena *arena, weir_bytes text, struct filter *filter,
                         weir_error *error);

/* Whether that is one of its values. The data is NULL if the selector found nothing. */
static inline bool filter_lists(const struct filter *filter, weir_bytes value)
{
    for (size_t i = 0; value.data && i < filter->values.count; i++) {
        if (bytes_is(value, filter->values.items[i])) {
            return true;
        }
    }
    return false;
}

#endif
