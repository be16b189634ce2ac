/* Every kind of source and sink, and which of them an address names. */
#ifndef WEIR_CONFIG_ADAPTERS_H
#define WEIR_CONFIG_ADAPTERS_H

#include "port/sink.h"

/* In the order in which their options are listed. */
extern const struct source_kind *const source_kinds[];
extern const struct sink_kind *const sink_kinds[];
extern const size_t source_kind_count, sink_kind_count;

/* Each is NULL if there is none. */
const struct source_kind *source_kind_for(const char *address);
const struct sink_kind *sink_kind_for(const struct settings *settings);

#endif
