/* Reads from a message what the options select: its keys, tag and cost, and whether it matches the
 * filter. A body is parsed once at most. A message that cannot be read fails, and is never dropped.
 */
#ifndef WEIR_CORE_FETCHER_CLASSIFIER_H
#define WEIR_CORE_FETCHER_CLASSIFIER_H

#include "base/json.h"
#include "port/sink.h"

struct classifier_config {
    struct selector id, key, limit_key, tag;
    struct cost cost;
    struct filter filter;
    const char *const *tags;
    size_t tag_count;
    uint64_t max_message_size;
    struct sink *host_sink; /* the sink, if its host comes from the message; else NULL */
    bool host_is_limit_key; /* and not only for a message that has none */
    bool columns_in_body;
    bool needs_json; /* a body that is not JSON fails, even if nothing is read from it */
};

struct classifier {
    struct classifier_config config;
    bool parses_body;
    struct json_parser parser;
};

struct classification {
    bool matches;         /* the filter */
    bool failed;          /* the message's reason says why */
    weir_bytes id;        /* from `id-from`; NULL data to keep the source's */
    weir_bytes limit_key; /* the key, unless the options name another */
    uint64_t host_hash;   /* as in an entry */
    uint32_t tag;
    uint64_t cost;
};

void classifier_init(struct classifier *classifier, struct classifier_config config);
void classifier_free(struct classifier *classifier);
/* Frees what the last message took. */
void classifier_clear(struct classifier *classifier);

/* Also sets the message's key. It copies both keys into the arena. False without memory. */
bool classify(struct classifier *classifier, struct arena *arena, weir_message *message,
              struct classification *result);

#endif
