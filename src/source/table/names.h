/* The names of tables and columns, as people type them: events, shop.events, "Order Events". */
#ifndef WEIR_SOURCE_TABLE_NAMES_H
#define WEIR_SOURCE_TABLE_NAMES_H

#include "base/arena.h"

/* A shell removes one pair of quotes, so a name that arrives without any may be meant either way.
 * Look for `folded` first, as SQL would. */
struct name {
    const char *typed;  /* without its quotes; NULL for no name */
    const char *folded; /* in lower case, unless it was quoted */
};

struct table_name {
    struct name schema, table;
};

/* Texts go in the arena. An error starts with `option`. */
weir_status name_parse(struct arena *arena, const char *option, const char *text, struct name *name,
                       weir_error *error);
weir_status table_name_parse(struct arena *arena, const char *text, struct table_name *name,
                             weir_error *error);

#endif
