/* Which source and which sink an address names. */
#ifndef WEIR_RUNTIME_ADAPTERS_H
#define WEIR_RUNTIME_ADAPTERS_H

#include "port/sink.h"

/* Each is NULL if there is none. */
const struct source_kind *source_kind_for(const char *address);
const struct sink_kind *sink_kind_for(const struct settings *settings);

/* The source's name in OpenTelemetry's `messaging.system`. */
const char *source_system(const struct source_kind *kind, const char *address);

#endif
