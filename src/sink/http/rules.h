/* The user's `verdict` rules, such as "retry if /ok=false". */
#ifndef WEIR_SINK_HTTP_RULES_H
#define WEIR_SINK_HTTP_RULES_H

#include "base/json.h"
#include "port/settings.h"

struct rule {
    const char *text;
    weir_verdict verdict; /* 0: stop */
    struct filter condition;
};

struct rules {
    struct rule *items;
    size_t count;
};

/* The rules borrow the texts, and the rest goes in the arena. */
weir_status rules_parse(struct rules *rules, struct arena *arena, const struct texts *texts,
                        weir_error *error);
/* The first that matches, or NULL. */
const struct rule *rules_match(const struct rules *rules, json *reply);

#endif
